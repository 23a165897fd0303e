//! Safe code can hand a call on the host any bytes as its workspace.

mod losses;

use alignkit::{Backend, DType, Error, ViewMut};
use losses::{GOOD, Loss, bytes};

fn cases() -> impl Iterator<Item = (Backend, Loss)> {
    let of_dtype = |dtype| {
        let of_backend =
            move |backend: Backend| losses::all(dtype).into_iter().map(move |loss| (backend.clone(), loss));
        [Backend::cpu(), Backend::reference()].into_iter().flat_map(of_backend)
    };
    [DType::F32, DType::F64].into_iter().flat_map(of_dtype)
}

fn filled_workspace(backend: &Backend, loss: &Loss) -> Vec<u8> {
    let mut workspace = bytes(&vec![0; loss.workspace_bytes]);
    (loss.forward)(backend, &GOOD, &mut workspace.view_mut()).unwrap();
    workspace.to_vec().unwrap()
}

/// Whether a backward call takes `contents`. If so, it has written its whole gradient.
fn is_accepted(backend: &Backend, loss: &Loss, contents: &[u8]) -> bool {
    match (loss.backward)(backend, &mut bytes(contents).view_mut()) {
        Ok(gradient) => assert!(!gradient.contains(&777.0), "{}", loss.name),
        Err(Error::Shape { argument: "workspace", .. }) => return false,
        Err(error) => panic!("{}: {error}", loss.name),
    }
    true
}

#[test]
fn what_a_workspace_held_before_does_not_matter() {
    for (backend, loss) in cases() {
        let expected = loss.run(&backend, &GOOD, 0).unwrap();
        assert!(expected.iter().flatten().all(|value| value.abs() < 100.0), "{}", loss.name);
        for filler in [0x7f, 0x80, 0xff] {
            assert_eq!(loss.run(&backend, &GOOD, filler).unwrap(), expected, "{}", loss.name);
        }
    }
}

#[test]
fn a_backward_call_can_be_repeated_on_a_copy() {
    for (backend, loss) in cases() {
        let [_, expected] = loss.run(&backend, &GOOD, 0).unwrap();
        let mut workspace = bytes(&filled_workspace(&backend, &loss));
        for _ in 0..2 {
            assert_eq!((loss.backward)(&backend, &mut workspace.view_mut()).unwrap(), expected, "{}", loss.name);
        }
    }
}

#[test]
fn a_workspace_that_no_call_filled_is_refused() {
    let mut random = fastrand::Rng::with_seed(1);
    for (backend, loss) in cases() {
        let noise = (0..loss.workspace_bytes).map(|_| random.u8(..)).collect();
        for contents in [vec![0; loss.workspace_bytes], vec![0xff; loss.workspace_bytes], noise] {
            assert!(!is_accepted(&backend, &loss, &contents), "{}", loss.name);
        }
    }
}

#[test]
fn a_short_gapped_or_misaligned_workspace_is_refused() {
    for (backend, loss) in cases() {
        let (size, mut room) = (loss.workspace_bytes, vec![0u8; 2 * loss.workspace_bytes + 16]);
        let aligned = room.as_ptr().align_offset(16);
        for (first, length, stride) in [(0, size - 1, 1), (0, size, 2), (0, size, -1), (8, size, 1)] {
            let workspace = &mut ViewMut::strided(&mut room[aligned + first..], &[length], &[stride]).unwrap();
            for result in [(loss.forward)(&backend, &GOOD, workspace), (loss.backward)(&backend, workspace)] {
                assert!(matches!(result, Err(Error::Shape { argument: "workspace", .. })), "{}", loss.name);
            }
        }
        assert!(room.iter().all(|&byte| byte == 0));
    }
}

#[test]
fn a_damaged_workspace_is_refused_or_harmless() {
    const WORDS: [i32; 10] = [0, 1, 2, 3, 4, 5, -1, 1 << 30, i32::MAX, i32::MIN];
    let mut random = fastrand::Rng::with_seed(2);
    for (backend, loss) in cases() {
        let (whole, mut outcomes) = (filled_workspace(&backend, &loss), [0; 2]);
        let words = whole.len() / 4;
        for round in 0..150 {
            // The items come first and the labels last. Damage between them is not noticed, so there is more of it.
            let (range, count) = [(0..60, 1), (words - 6..words, 1), (60..words - 6, words)][round % 3].clone();
            let mut damaged = whole.clone();
            for _ in 0..count {
                let word = if random.u8(..4) == 0 { random.i32(..) } else { WORDS[random.usize(..WORDS.len())] };
                damaged[4 * random.usize(range.clone())..][..4].copy_from_slice(&word.to_ne_bytes());
            }
            outcomes[usize::from(is_accepted(&backend, &loss, &damaged))] += 1;
        }
        assert!(!outcomes.contains(&0), "{}: {outcomes:?}", loss.name);
    }
}

#[test]
fn the_workspace_of_another_plan_is_refused_or_harmless() {
    let workspaces: Vec<_> = cases().map(|(backend, loss)| filled_workspace(&backend, &loss)).collect();
    for (backend, loss) in cases() {
        let takes = |other: &&Vec<u8>| {
            let mut contents = other.to_vec();
            contents.resize(contents.len().max(loss.workspace_bytes), 0);
            is_accepted(&backend, &loss, &contents)
        };
        assert!((1..workspaces.len()).contains(&workspaces.iter().filter(takes).count()), "{}", loss.name);
    }
}
