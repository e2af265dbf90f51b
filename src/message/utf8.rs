//! Checks text that comes in pieces.

/// Finds out whether text that comes in pieces is UTF-8. A character may be split between two pieces.
#[derive(Default)]
pub struct Utf8Check {
    has_failed: bool,
    /// The first bytes of the character with which the last piece ended.
    unfinished: Vec<u8>,
}

impl Utf8Check {
    pub fn check(&mut self, mut piece: &[u8]) {
        while !self.unfinished.is_empty()
            && let Some(&byte) = piece.split_off_first()
        {
            let mut character = std::mem::take(&mut self.unfinished);
            character.push(byte);
            self.check_from_boundary(&character);
        }
        self.check_from_boundary(piece);
    }

    /// Checks bytes that begin with the first byte of a character.
    fn check_from_boundary(&mut self, bytes: &[u8]) {
        if !self.has_failed
            && let Err(error) = str::from_utf8(bytes)
        {
            match error.error_len() {
                Some(_) => self.has_failed = true,
                None => self.unfinished = bytes[error.valid_up_to()..].into(),
            }
        }
    }

    /// Whether no further bytes could make the text valid.
    pub fn has_failed(&self) -> bool {
        self.has_failed
    }

    pub fn is_valid(&self) -> bool {
        !self.has_failed && self.unfinished.is_empty()
    }
}
