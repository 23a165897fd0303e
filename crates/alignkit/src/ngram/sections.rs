//! The outline of an ARPA file: its counts, and where the lines of each order lie.

use std::ops::Range;

use super::Flaw;
use super::lookup::MAX_ORDER;

const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

/// The n-grams of one order.
pub(super) struct Section {
    /// What the file's header promises.
    pub count: usize,
    /// The bytes between this section's heading and the next.
    pub span: Range<usize>,
}

/// The sections from order 1 up.
pub(super) fn sections(text: &[u8]) -> Result<Vec<Section>, Flaw> {
    let last = text.len().saturating_sub(1);
    let mut headings = headings(text);
    let Some(data) = headings.find(|line| text[line.clone()].trim_ascii() == b"\\data\\") else {
        return Err(Flaw::at(text, last, "the file ends without a \\data\\ line, so it is not an ARPA file"));
    };
    let truncated = || Flaw::at(text, last, "the file ends before its \\end\\ line, so it seems to be truncated");
    let mut heading = headings.next().ok_or_else(truncated)?;
    let misplaced = |heading: Range<usize>, expected: &str| match heading.end == text.len() {
        true if !text[heading.clone()].starts_with(b"\\end\\") => truncated(),
        _ => Flaw::at(text, heading.start, format!("expected {expected}, but found {}", quoted(&text[heading]))),
    };

    let mut sections = Vec::new();
    for (order, count) in (1..).zip(counts(text, data.end..heading.start)?) {
        let expected = format!("\\{order}-grams:");
        if text[heading.clone()].trim_ascii() == expected.as_bytes() {
            let next = headings.next().ok_or_else(truncated)?;
            sections.push(Section { count, span: heading.end..next.start });
            heading = next;
        } else if count == 0 {
            sections.push(Section { count, span: heading.start..heading.start });
        } else {
            return Err(misplaced(heading, &expected));
        }
    }
    if text[heading.clone()].trim_ascii() != b"\\end\\" {
        return Err(misplaced(heading, "\\end\\"));
    }
    match lines(text, heading.end..text.len()).next() {
        Some(line) => Err(Flaw::at(text, line.start, format!("{} follows the \\end\\ line", quoted(&text[line])))),
        None => Ok(sections),
    }
}

/// The lines within `span` that are not blank.
pub(super) fn lines(text: &[u8], span: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    let mut start = span.start;
    let ends = memchr::memchr_iter(b'\n', &text[span.clone()]).map(move |end| span.start + end).chain([span.end]);
    let all = ends.map(move |end| std::mem::replace(&mut start, end + 1)..end);
    all.filter(|line| !text[line.clone()].iter().all(|&byte| is_blank(byte)))
}

/// Whether `byte` separates fields. Other white space can be part of a word.
#[inline]
pub(super) fn is_blank(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t' | b'\r')
}

/// A part of the file, fit for a message.
pub(super) fn quoted(bytes: &[u8]) -> String {
    const SHOWN: usize = 60;
    let bytes = bytes.trim_ascii();
    let shown = String::from_utf8_lossy(&bytes[..bytes.len().min(SHOWN)]).replace('\t', " ");
    format!("\"{}{}\"", shown.replace(char::is_control, "\u{fffd}"), if bytes.len() > SHOWN { "..." } else { "" })
}

/// The lines that start with a backslash, from that backslash on. No n-gram's line does.
fn headings(text: &[u8]) -> impl Iterator<Item = Range<usize>> {
    memchr::memchr_iter(b'\\', text).filter_map(|start| {
        let indent = text[..start].iter().rev().take_while(|&&byte| is_blank(byte)).count();
        let before = &text[..start - indent];
        let end = || memchr::memchr(b'\n', &text[start..]).map_or(text.len(), |length| start + length);
        (before.is_empty() || before.ends_with(b"\n") || before == BYTE_ORDER_MARK).then(|| start..end())
    })
}

fn counts(text: &[u8], span: Range<usize>) -> Result<Vec<usize>, Flaw> {
    let mut counts = Vec::new();
    for line in lines(text, span.clone()) {
        let (offset, line) = (line.start, text[line].trim_ascii());
        let order = counts.len() + 1;
        let problem = match order_and_count(line) {
            Some((stated, count)) if stated == order as u128 => {
                if order > MAX_ORDER as usize {
                    format!("the order is {order} or more, but must be at most {MAX_ORDER}")
                } else if count > text.len() as u128 {
                    format!(
                        "{count} n-grams cannot fit in {} bytes: the file is truncated, or this count is wrong",
                        text.len()
                    )
                } else {
                    counts.push(count as usize);
                    continue;
                }
            }
            _ => format!("expected \"ngram {order}=COUNT\", but found {}", quoted(line)),
        };
        return Err(Flaw::at(text, offset, problem));
    }
    if counts.is_empty() {
        Err(Flaw::at(text, span.end, "expected \"ngram 1=COUNT\" before this line"))
    } else {
        Ok(counts)
    }
}

fn order_and_count(line: &[u8]) -> Option<(u128, u128)> {
    let (order, count) = str::from_utf8(line).ok()?.strip_prefix("ngram")?.split_once('=')?;
    Some((order.trim().parse().ok()?, count.trim().parse().ok()?))
}
