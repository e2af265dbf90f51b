//! Writes a frame's head, escaped for the version of its reader.

use bytes::BytesMut;

use super::{Command, Version};
use crate::model::{Delivery, Serial};

/// The bytes that end a frame. Some clients' parsers expect the line feed, and some misread more than one.
pub const FRAME_END: &[u8] = b"\0\n";

/// Appends a frame's command and header lines to a buffer.
pub struct HeadWriter<'a> {
    out: &'a mut BytesMut,
    version: Version,
}

impl<'a> HeadWriter<'a> {
    pub fn new(out: &'a mut BytesMut, command: Command, version: Version) -> Self {
        out.extend_from_slice(command.name().as_bytes());
        out.extend_from_slice(b"\n");
        Self { out, version: if command.is_handshake() { Version::V1_0 } else { version } }
    }

    /// Makes a writer for further lines of a head that has been started.
    pub fn resume(out: &'a mut BytesMut, version: Version) -> Self {
        Self { out, version }
    }

    pub fn header(&mut self, name: &str, value: &str) {
        self.text(name, true).raw(":").value(value).end_line();
    }

    /// Appends text that is known to need no escapes. It is inlined, so that copying a constant text takes no
    /// call.
    #[inline(always)]
    pub fn raw(&mut self, text: &str) -> &mut Self {
        self.out.extend_from_slice(text.as_bytes());
        self
    }

    pub fn number(&mut self, number: u64) -> &mut Self {
        if number < 10 {
            self.out.extend_from_slice(&[b'0' + number as u8]);
            return self;
        }
        self.raw(itoa::Buffer::new().format(number))
    }

    #[inline]
    pub fn serial(&mut self, serial: Serial) -> &mut Self {
        self.number(serial.epoch.into()).raw("-").number(serial.number)
    }

    /// Appends a delivery's `ack` value, by which an ACK names it.
    #[inline]
    pub fn delivery_ref(&mut self, delivery: &Delivery) -> &mut Self {
        self.serial(delivery.message.id.0).raw(".").number(delivery.tag)
    }

    /// Appends a header's value, with escapes.
    pub fn value(&mut self, text: &str) -> &mut Self {
        self.text(text, false)
    }

    #[inline(always)]
    pub fn end_line(&mut self) {
        self.raw("\n");
    }

    #[inline]
    fn text(&mut self, text: &str, is_name: bool) -> &mut Self {
        // With no early exit, the compiler looks at many bytes at once.
        let is_plain = text
            .bytes()
            .fold(true, |is_plain, byte| is_plain & (byte > b'\r') & (byte != b':') & (byte != b'\\'));
        if is_plain { self.raw(text) } else { self.escape(text, is_name) }
    }

    /// Appends text with escapes. STOMP 1.0 has none, but its readers get one wherever the raw character
    /// would turn one header into another.
    fn escape(&mut self, text: &str, is_name: bool) -> &mut Self {
        let has_escapes = self.version > Version::V1_0;
        let mut written = 0;
        for (index, byte) in text.bytes().enumerate() {
            let escape = match byte {
                b'\n' => "\\n",
                // A 1.1 reader must treat this escape as a fatal error.
                b'\r' if self.version != Version::V1_1 => "\\r",
                b':' if has_escapes || is_name => "\\c",
                b'\\' if has_escapes => "\\\\",
                _ => continue,
            };
            self.raw(&text[written..index]).raw(escape);
            written = index + 1;
        }
        self.raw(&text[written..])
    }
}
