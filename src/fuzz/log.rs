//! Whatever the store's log and index hold, decoding them ends, and damage never passes for a commit.
//!
//! The input is decoded as it is, and is also read as lines that build and damage a segment:
//!
//! | Line | Effect |
//! |---|---|
//! | `KEY=VALUE` | Adds a write to the commit. The value is repeated 16 times |
//! | `KEY` | Adds a deletion |
//! | Empty | Ends the commit |
//! | `!`, two bytes of offset, bytes | Overwrites the segment there. With no bytes, it cuts the segment off |

use crate::store::{Writes, fuzzing};

pub fn log(input: &[u8]) {
    fuzzing::decode_anything(input);

    let (mut commits, mut writes, mut edits) = (Vec::new(), Writes::new(), Vec::new());
    for line in input.split(|&byte| byte == b'\n') {
        match line {
            [] => commits.push(std::mem::take(&mut writes)),
            [b'!', high, low, bytes @ ..] => {
                edits.push((usize::from(u16::from_be_bytes([*high, *low])), bytes))
            }
            _ => {
                let mut fields = line.splitn(2, |&byte| byte == b'=');
                writes.insert(
                    fields.next().unwrap_or_default().into(),
                    fields.next().map(|value| value.repeat(16)),
                );
            }
        }
    }
    fuzzing::write_damage_and_read(&commits, |segment| {
        for (offset, bytes) in edits {
            let offset = offset % (segment.len() + 1);
            let end = if bytes.is_empty() { segment.len() } else { segment.len().min(offset + bytes.len()) };
            segment.splice(offset..end, bytes.iter().copied());
        }
    });
}
