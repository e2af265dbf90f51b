//! The parameters of a query string or a form.

use std::time::Duration;

use bytes::Bytes;
use percent_encoding::percent_decode;

use crate::model::{Headers, Limits, RequestError, parse_duration};

/// A request's parameters, in the order in which they came.
#[derive(Default)]
pub struct Parameters {
    /// The `body` parameter. It may hold any bytes, whereas the others are text.
    pub body: Option<Bytes>,
    others: Vec<(String, String)>,
    /// The total length of the names and values in `others`.
    bytes: usize,
}

impl Parameters {
    pub fn from_query(query: Option<&str>, limits: Limits) -> Result<Self, RequestError> {
        let mut parameters = Self::default();
        parameters.read(query.unwrap_or_default().as_bytes(), limits).map(|()| parameters)
    }

    /// Adds a form's fields, and returns an empty body. `curl -d` labels any text as a form, so the text is
    /// returned as the raw body instead if it has names that no form would have, or if neither it nor the
    /// query has a `body` parameter.
    pub fn absorb_form(&mut self, form: Bytes, limits: Limits) -> Result<Bytes, RequestError> {
        let is_name =
            |name: &[u8]| name.iter().all(|byte| byte.is_ascii_alphanumeric() || b"-_.%+*$~".contains(byte));
        let has_body = self.body.is_some() || fields(&form).any(|(name, _)| name == b"body");
        if !has_body || !fields(&form).all(|(name, _)| is_name(name)) {
            return Ok(form);
        }
        self.read(&form, limits).map(|()| Bytes::new())
    }

    fn read(&mut self, encoded: &[u8], limits: Limits) -> Result<(), RequestError> {
        for (name, value) in fields(encoded) {
            if name == b"body" {
                if self.body.replace(decode(value).into()).is_some() {
                    return Err(RequestError::new("there are two body parameters", "Give only one."));
                }
                continue;
            }
            self.push(decode(name), decode(value), limits)?;
        }
        Ok(())
    }

    pub fn push(&mut self, name: Vec<u8>, value: Vec<u8>, limits: Limits) -> Result<(), RequestError> {
        self.bytes += name.len() + value.len();
        if self.bytes > limits.header_bytes {
            return Err(RequestError::limit(
                "the headers are",
                "header_bytes",
                format_args!("{} bytes", limits.header_bytes),
            ));
        }
        if self.others.len() >= limits.header_lines {
            return Err(RequestError::limit("the headers are", "header_lines", limits.header_lines));
        }
        let text = |bytes| String::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
        let unfit = || {
            RequestError::header(
                "the header",
                &String::from_utf8_lossy(&name),
                "is not UTF-8, or has a NUL",
                "A header is text.",
            )
        };
        self.others.push(text(name.clone()).zip(text(value)).ok_or_else(unfit)?);
        Ok(())
    }

    pub fn peek(&self, name: &str) -> Option<&str> {
        self.others.iter().find(|(other, _)| other == name).map(|(_, value)| value.as_str())
    }

    /// Removes all the parameters of this name, and returns the first one's value.
    pub fn take(&mut self, name: &str) -> Option<String> {
        self.others
            .extract_if(.., |(other, _)| other == name)
            .map(|(_, value)| value)
            .reduce(|first, _| first)
    }

    pub fn duration(&mut self, name: &str) -> Result<Option<Duration>, RequestError> {
        let parse = |text: String| {
            parse_duration(&text).map_err(|problem| {
                RequestError::header(name, &text, problem, "Give milliseconds, or a text such as 30s.")
            })
        };
        let given =
            self.others.extract_if(.., |(other, _)| other.eq_ignore_ascii_case(name)).map(|(_, value)| value);
        given.reduce(|first, _| first).map(parse).transpose()
    }

    pub fn add_to(self, headers: &mut Headers) {
        self.others
            .iter()
            .filter(|(name, _)| !name.is_empty())
            .for_each(|(name, value)| headers.push(name, value));
    }
}

pub fn check_body(bytes: usize, limits: Limits) -> Result<(), RequestError> {
    if bytes > limits.body { Err(body_too_large(limits)) } else { Ok(()) }
}

pub fn body_too_large(limits: Limits) -> RequestError {
    RequestError::limit("the body is", "body", format_args!("{} bytes", limits.body))
}

/// Splits a form into its names and values, which are still encoded. `form_urlencoded::parse` would not do:
/// it replaces the bytes that are not UTF-8, and so would corrupt a binary `body`.
fn fields(encoded: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    encoded.split(|&byte| byte == b'&').filter(|field| !field.is_empty()).map(|field| {
        memchr::memchr(b'=', field)
            .map_or((field, &[][..]), |equals| (&field[..equals], &field[equals + 1..]))
    })
}

fn decode(encoded: &[u8]) -> Vec<u8> {
    let spaced: Vec<_> = encoded.iter().map(|&byte| if byte == b'+' { b' ' } else { byte }).collect();
    percent_decode(&spaced).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_body_keeps_bytes_that_are_not_utf8() {
        let mut parameters = Parameters::default();
        let rest = parameters.absorb_form(Bytes::from_static(b"a=b+c&body=%FF%00+\xFE"), Limits::default());
        assert_eq!(rest, Ok(Bytes::new()));
        assert_eq!(parameters.body.as_deref(), Some(&b"\xFF\0 \xFE"[..]));
        assert_eq!(parameters.peek("a"), Some("b c"));
    }

    #[test]
    fn a_header_that_is_not_utf8_is_refused() {
        let error = Parameters::from_query(Some("a=%FF"), Limits::default()).err().unwrap();
        assert_eq!(&*error.message, "the header 'a' is not UTF-8, or has a NUL");
    }
}
