//! libpq's password file, whose lines are `host:port:database:user:password`.

/// The password of the first line that matches the host, port, database and user in `wanted`.
pub fn find_password(file: &str, wanted: [&str; 4]) -> Option<String> {
    let lines = file.trim_start_matches('\u{feff}').lines().filter(|line| !line.starts_with('#'));
    let mut entries = lines.map(fields).filter(|fields| fields.len() > wanted.len());
    let entry =
        entries.find(|fields| fields.iter().zip(wanted).all(|(field, it)| field == "*" || field == it));
    entry?.into_iter().nth(wanted.len())
}

/// Splits a line at its colons. A backslash makes the next character literal.
fn fields(line: &str) -> Vec<String> {
    let (mut fields, mut field, mut characters) = (Vec::new(), String::new(), line.chars());
    while let Some(character) = characters.next() {
        match character {
            ':' => fields.push(std::mem::take(&mut field)),
            '\\' => field.push(characters.next().unwrap_or('\\')),
            _ => field.push(character),
        }
    }
    fields.push(field);
    fields
}
