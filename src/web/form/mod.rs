//! The parameters of a query string or a form.

mod reader;

use std::time::Duration;

pub use self::reader::{ENCODED_BYTES, FormCheck, FormReader};
use crate::model::{Content, Headers, Limits, RequestError, parse_duration};

/// A request's parameters, in the order in which they came.
#[derive(Default)]
pub struct Parameters {
    /// The `body` parameter. It may hold any bytes, whereas the others are text.
    pub body: Option<Content>,
    others: Vec<(String, String)>,
    /// The total length of the names and values in `others`.
    bytes: usize,
}

impl Parameters {
    pub fn from_query(query: Option<&str>, limits: Limits) -> Result<Self, RequestError> {
        let mut reader = FormReader::new(Self::default(), limits);
        reader.read(query.unwrap_or_default().as_bytes())?;
        reader.finish()
    }

    pub fn push(&mut self, name: Vec<u8>, value: Vec<u8>, limits: Limits) -> Result<(), RequestError> {
        self.bytes += name.len() + value.len();
        if self.bytes > limits.header_bytes {
            return Err(headers_too_large(limits));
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

fn headers_too_large(limits: Limits) -> RequestError {
    RequestError::limit("the headers are", "header_bytes", format_args!("{} bytes", limits.header_bytes))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_form_reads_the_same_in_any_pieces_and_its_body_keeps_bytes_that_are_not_utf8() {
        let form = b"a=b+c=&&flag&body=%FF%00+\xFE%%41%4";
        for length in 1..=form.len() {
            let (mut check, mut reader) =
                (FormCheck::default(), FormReader::new(Parameters::default(), Limits::default()));
            form.chunks(length).for_each(|piece| check.read(piece));
            assert!(check.is_form(&Parameters::default()));
            form.chunks(length).for_each(|piece| reader.read(piece).unwrap());
            let parameters = reader.finish().unwrap();
            assert_eq!(parameters.body, Some(Content::copy_of(b"\xFF\0 \xFE%A%4")));
            assert_eq!(parameters.others, [("a".into(), "b c=".into()), ("flag".into(), String::new())]);
        }
    }

    #[test]
    fn a_text_is_a_form_only_with_a_body_and_usual_names() {
        for (text, is_form) in
            [("body", true), ("a&body=", true), ("bodyx=1", false), ("a=body", false), ("body=1&a b", false)]
        {
            let mut check = FormCheck::default();
            text.as_bytes().chunks(1).for_each(|piece| check.read(piece));
            assert_eq!(check.is_form(&Parameters::default()), is_form, "{text}");
        }
    }

    #[test]
    fn a_header_that_is_not_utf8_is_refused() {
        let error = Parameters::from_query(Some("a=%FF"), Limits::default()).err().unwrap();
        assert_eq!(&*error.message, "the header 'a' is not UTF-8, or has a NUL");
    }
}
