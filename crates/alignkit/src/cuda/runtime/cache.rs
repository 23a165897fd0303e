//! Compiled kernels on disk. Nothing that goes wrong here is an error: it only costs a compilation.

use std::io::Write;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use crate::Result;

/// The folder of compiled kernels: `$ALIGNKIT_CACHE_DIR`, or `alignkit` in the user's cache folder.
pub fn cache_folder() -> Option<PathBuf> {
    let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let user_cache =
        || variable("XDG_CACHE_HOME").or(variable("LOCALAPPDATA")).or(variable("HOME").map(|home| home.join(".cache")));
    variable("ALIGNKIT_CACHE_DIR").or_else(|| Some(user_cache()?.join("alignkit")))
}

/// A name for what is built from `inputs`.
pub(super) fn key<'a>(inputs: impl IntoIterator<Item = &'a str>) -> String {
    let digest = inputs.into_iter().fold(Sha256::new(), |digest, input| digest.chain_update(input).chain_update([0]));
    format!("{:x}", digest.finalize())
}

/// A file is this digest and then the image. The driver does not survive every damaged image, so none may reach it.
fn seal(key: &str, image: &[u8]) -> [u8; 32] {
    Sha256::new().chain_update(key).chain_update(image).finalize().into()
}

pub(super) fn get_or_build(
    folder: Option<&Path>,
    key: &str,
    build: impl FnOnce() -> Result<Vec<u8>>,
) -> Result<Vec<u8>> {
    let Some(folder) = folder else { return build() };
    let path = folder.join(key).with_extension("kernel");
    if let Some((digest, image)) = std::fs::read(&path).unwrap_or_default().split_first_chunk()
        && *digest == seal(key, image)
    {
        return Ok(image.to_vec());
    }
    let image = build()?;
    let _ = store(folder, &path, &[&seal(key, &image), &image[..]].concat());
    Ok(image)
}

/// Renames a finished file into place, since the ranks of a training job share the folder.
fn store(folder: &Path, path: &Path, contents: &[u8]) -> std::io::Result<()> {
    std::fs::create_dir_all(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(contents)?;
    file.persist(path)?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether the image had to be built.
    fn builds(folder: &Path, key: &str) -> bool {
        let mut built = false;
        let image = get_or_build(Some(folder), key, || {
            built = true;
            Ok(key.repeat(20).into_bytes())
        });
        assert_eq!(image.unwrap(), key.repeat(20).as_bytes());
        built
    }

    #[test]
    fn an_image_is_built_once_per_key() {
        let root = tempfile::tempdir().unwrap();
        let folder = root.path().join("not/yet/there");
        assert_eq!(["a", "a", "b", "a", "b"].map(|key| builds(&folder, key)), [true, false, true, false, false]);
    }

    #[test]
    fn a_damaged_file_is_rebuilt_and_replaced() {
        let folder = tempfile::tempdir().unwrap();
        let [path, other] = ["a", "b"].map(|key| {
            builds(folder.path(), key);
            folder.path().join(key).with_extension("kernel")
        });
        let whole = std::fs::read(&path).unwrap();
        let mut flipped = whole.clone();
        flipped[40] ^= 1;
        for damaged in [vec![], whole[..7].to_vec(), whole[..45].to_vec(), flipped, std::fs::read(other).unwrap()] {
            std::fs::write(&path, damaged).unwrap();
            assert!(builds(folder.path(), "a"));
            assert!(!builds(folder.path(), "a"));
        }
    }

    #[test]
    fn a_folder_that_cannot_be_written_only_costs_the_build() {
        // A file in the folder's place stops root too, which permissions would not.
        let file = tempfile::NamedTempFile::new().unwrap();
        assert!(builds(file.path(), "a"));
        assert!(builds(file.path(), "a"));
    }

    #[test]
    fn writers_that_race_leave_one_whole_file() {
        let folder = tempfile::tempdir().unwrap();
        std::thread::scope(|scope| (0..8).for_each(|_| drop(scope.spawn(|| builds(folder.path(), "a")))));
        assert!(!builds(folder.path(), "a"));
        assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 1);
    }

    #[test]
    fn keys_tell_apart_where_inputs_end() {
        assert_ne!(key(["ab", "c"]), key(["a", "bc"]));
    }
}
