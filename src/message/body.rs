//! A message's body, and what kind of content it has.

use bytes::Bytes;

/// The content of a message. The broker never reads or changes its bytes.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Body {
    pub kind: BodyKind,
    pub bytes: Bytes,
}

/// What the producer says that a body is. The kinds are those of JMS.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum BodyKind {
    /// The message has only properties, and its body has no bytes.
    None,
    /// Text, normally in UTF-8. That is not checked, so a body in another encoding passes unchanged.
    #[default]
    Text,
    Bytes,
    /// Named values, as a JSON object.
    Map,
    /// A list of values, as a JSON array.
    Stream,
    /// A serialized Java object, which only its consumer may open.
    Object,
}

impl Body {
    pub fn text(bytes: impl Into<Bytes>) -> Self {
        Self { kind: BodyKind::Text, bytes: bytes.into() }
    }

    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }
}
