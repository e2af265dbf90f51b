//! The grammar, from the loosest operator to the tightest.
//!
//! One or two tokens decide each choice and no operand is read twice, so parsing takes linear time.
//! An operand that could never have the right type is refused, since it would quietly match nothing.

use nom::branch::alt;
use nom::combinator::{eof, not, opt, value};
use nom::sequence::preceded;
use nom::{Finish, Parser};

use super::MAX_DEPTH;
use super::error::{ParseFailure, Parsed, Problem};
use super::expression::{Expression, List, Type};
use super::like::LikePattern;
use super::property::Property;
use super::token::{keyword, number, quoted_name, string, symbol, whitespace, word};
use super::value::{Comparison, Number, Operator};

const RESERVED: [&str; 8] = ["AND", "BETWEEN", "ESCAPE", "IN", "IS", "LIKE", "NOT", "OR"];
/// ActiveMQ's extensions. Without an argument after them, these are ordinary header names.
const EXTENSIONS: [&str; 7] = ["XPATH", "XQUERY", "REGEX", "REPLACE", "SPLIT", "MAKELIST", "INLIST"];

/// A parser for one level of precedence. Its second argument is how deeply the input is nested.
type Level = fn(&str, usize) -> Parsed<'_, Expression>;

pub fn selector(text: &str) -> Result<Expression, ParseFailure> {
    let whole = |text| {
        let (start, _) = whitespace(text)?;
        let (rest, condition) = disjunction(start, 0)?;
        expect("an operator", eof, rest)?;
        check(&condition, Type::Condition, start)?;
        Ok((rest, condition))
    };
    whole(text).finish().map(|(_, condition)| condition)
}

fn disjunction(input: &str, depth: usize) -> Parsed<'_, Expression> {
    joined(input, depth, conjunction, "OR", Expression::Any)
}

fn conjunction(input: &str, depth: usize) -> Parsed<'_, Expression> {
    joined(input, depth, negation, "AND", Expression::All)
}

fn joined<'a>(
    input: &'a str,
    depth: usize,
    operand: Level,
    joint: &'static str,
    build: fn(Vec<Expression>) -> Expression,
) -> Parsed<'a, Expression> {
    let (mut rest, first) = operand(input, depth)?;
    let mut conditions = Vec::new();
    while let (start, Some(_)) = opt(keyword(joint)).parse(rest)? {
        check(&first, Type::Condition, input)?;
        let (after, next) = typed(start, depth, operand, Type::Condition)?;
        conditions.push(next);
        rest = after;
    }
    if conditions.is_empty() {
        return Ok((rest, first));
    }
    conditions.insert(0, first);
    Ok((rest, build(conditions)))
}

fn negation(input: &str, depth: usize) -> Parsed<'_, Expression> {
    let (rest, Some(_)) = opt(keyword("NOT")).parse(input)? else {
        return equality(input, depth);
    };
    let (rest, condition) = typed(rest, deeper(depth, input)?, negation, Type::Condition)?;
    Ok((rest, condition.negated_if(true)))
}

fn equality(input: &str, depth: usize) -> Parsed<'_, Expression> {
    let (rest, left) = relation(input, depth)?;
    if let (rest, Some(not)) = opt(preceded(keyword("IS"), opt(keyword("NOT")))).parse(rest)? {
        let (rest, _) = expect("NULL", keyword("NULL"), rest)?;
        return Ok((rest, Expression::IsNull(left.into()).negated_if(not.is_some())));
    }
    let (start, Some(sign)) = opt(alt((symbol("="), symbol("<>"), symbol("!=")))).parse(rest)? else {
        return Ok((rest, left));
    };
    let (rest, right) = relation(start, depth)?;
    for (side, at) in [(&left, input), (&right, start)] {
        if matches!(side, Expression::Null) {
            return Err(Problem::ComparedWithNull.at(at));
        }
    }
    Ok((rest, Expression::Compare(Comparison::Equal, [left, right].into()).negated_if(sign != "=")))
}

fn relation(input: &str, depth: usize) -> Parsed<'_, Expression> {
    let (rest, subject) = sum(input, depth)?;
    if let (rest, Some(comparison)) = opt(order).parse(rest)? {
        check(&subject, Type::Number, input)?;
        let (rest, bound) = typed(rest, depth, sum, Type::Number)?;
        return Ok((rest, Expression::Compare(comparison, [subject, bound].into())));
    }
    let (start, not) = opt(keyword("NOT")).parse(rest)?;
    let (rest, test) = match opt(word).parse(start)? {
        (rest, Some(word)) if word.eq_ignore_ascii_case("BETWEEN") => {
            check(&subject, Type::Number, input)?;
            between(rest, depth, subject)?
        }
        (rest, Some(word)) if word.eq_ignore_ascii_case("LIKE") => {
            check(&subject, Type::Text, input)?;
            like_pattern(rest).map(|(rest, pattern)| (rest, Expression::Like(subject.into(), pattern)))?
        }
        (rest, Some(word)) if word.eq_ignore_ascii_case("IN") => {
            list(rest).map(|(rest, list)| (rest, Expression::In(subject.into(), list)))?
        }
        _ if not.is_some() => return Err(Problem::Expected("BETWEEN, IN or LIKE").at(start)),
        _ => (rest, subject),
    };
    Ok((rest, test.negated_if(not.is_some())))
}

fn order(input: &str) -> Parsed<'_, Comparison> {
    alt((
        value(Comparison::AtMost, symbol("<=")),
        value(Comparison::AtLeast, symbol(">=")),
        value(Comparison::Less, preceded(not(symbol("<>")), symbol("<"))),
        value(Comparison::Greater, symbol(">")),
    ))
    .parse(input)
}

fn between(input: &str, depth: usize, subject: Expression) -> Parsed<'_, Expression> {
    let (rest, low) = typed(input, depth, sum, Type::Number)?;
    let (rest, _) = expect("AND", keyword("AND"), rest)?;
    let (rest, high) = typed(rest, depth, sum, Type::Number)?;
    Ok((rest, Expression::Between([subject, low, high].into())))
}

fn like_pattern(input: &str) -> Parsed<'_, Box<LikePattern>> {
    let (rest, pattern) = expect("a string", string, input)?;
    let character = string.map_opt(|text| text.parse().ok());
    let (rest, escape) = match opt(keyword("ESCAPE")).parse(rest)? {
        (rest, Some(_)) => expect("a string of one character", character.map(Some), rest)?,
        (rest, None) => (rest, None),
    };
    Ok((rest, LikePattern::new(&pattern, escape).into()))
}

fn list(input: &str) -> Parsed<'_, Box<List>> {
    let mut list = Box::<List>::default();
    let (mut rest, mut separator) = expect("an opening parenthesis", symbol("("), input)?;
    while separator != ")" {
        let text = string.map(|text| _ = list.texts.insert(text));
        let member = alt((text, number.map(|number| list.numbers.push(number))));
        (rest, _) = expect("a string or a number", member, rest)?;
        (rest, separator) =
            expect("a comma or a closing parenthesis", alt((symbol(","), symbol(")"))), rest)?;
    }
    Ok((rest, list))
}

fn sum(input: &str, depth: usize) -> Parsed<'_, Expression> {
    arithmetic(input, depth, product, additive)
}

fn product(input: &str, depth: usize) -> Parsed<'_, Expression> {
    arithmetic(input, depth, signed, multiplicative)
}

fn additive(input: &str) -> Parsed<'_, Operator> {
    alt((value(Operator::Add, symbol("+")), value(Operator::Subtract, symbol("-")))).parse(input)
}

fn multiplicative(input: &str) -> Parsed<'_, Operator> {
    alt((
        value(Operator::Multiply, symbol("*")),
        value(Operator::Divide, symbol("/")),
        value(Operator::Remainder, symbol("%")),
    ))
    .parse(input)
}

fn arithmetic(
    input: &str,
    depth: usize,
    operand: Level,
    operator: fn(&str) -> Parsed<'_, Operator>,
) -> Parsed<'_, Expression> {
    let (mut rest, first) = operand(input, depth)?;
    let mut steps = Vec::new();
    while let (start, Some(operator)) = opt(operator).parse(rest)? {
        check(&first, Type::Number, input)?;
        let (after, next) = typed(start, depth, operand, Type::Number)?;
        steps.push((operator, next));
        rest = after;
    }
    Ok((rest, if steps.is_empty() { first } else { Expression::Arithmetic(first.into(), steps) }))
}

fn signed(input: &str, depth: usize) -> Parsed<'_, Expression> {
    if let (rest, Some(number)) = opt(number).parse(input)? {
        return Ok((rest, Expression::Number(number)));
    }
    let (rest, Some(sign)) = opt(additive).parse(input)? else {
        return primary(input, depth);
    };
    let (rest, operand) = typed(rest, deeper(depth, input)?, signed, Type::Number)?;
    Ok((rest, Expression::Arithmetic(Expression::Number(Number::Integer(0)).into(), vec![(sign, operand)])))
}

fn primary(input: &str, depth: usize) -> Parsed<'_, Expression> {
    let (rest, Some(_)) = opt(symbol("(")).parse(input)? else {
        let header = quoted_name.map(|name| Expression::Property(Property::named(&name)));
        return expect("a value", alt((string.map(Expression::Text), header, bare_word)), input);
    };
    let (rest, inner) = disjunction(rest, deeper(depth, input)?)?;
    let (rest, _) = expect("an operator or a closing parenthesis", symbol(")"), rest)?;
    Ok((rest, inner))
}

fn bare_word(input: &str) -> Parsed<'_, Expression> {
    let (rest, word) = word(input)?;
    let is = |keyword: &str| word.eq_ignore_ascii_case(keyword);
    let expression = match EXTENSIONS.into_iter().find(|name| is(name)) {
        Some(name) if rest.starts_with(['(', '\'']) => return Err(Problem::Unsupported(name).at(input)),
        _ if RESERVED.into_iter().any(is) => return Err(Problem::Expected("a value").at(input)),
        _ if is("NULL") => Expression::Null,
        _ if is("TRUE") || is("FALSE") => Expression::Boolean(is("TRUE")),
        _ => Expression::Property(Property::named(word)),
    };
    Ok((rest, expression))
}

/// Runs a parser that has to match here. If it does not, the error says that `what` was expected.
fn expect<'a, T>(
    what: &'static str,
    parser: impl Parser<&'a str, Output = T, Error = ParseFailure>,
    input: &'a str,
) -> Parsed<'a, T> {
    let (rest, found) = opt(parser).parse(input)?;
    Ok((rest, found.ok_or(Problem::Expected(what).at(input))?))
}

/// Parses an operand with `level`, and checks that it can have the type `wanted`.
fn typed(input: &str, depth: usize, level: Level, wanted: Type) -> Parsed<'_, Expression> {
    let (rest, expression) = level(input, depth)?;
    check(&expression, wanted, input)?;
    Ok((rest, expression))
}

fn check(expression: &Expression, wanted: Type, start: &str) -> Result<(), nom::Err<ParseFailure>> {
    let what = match wanted {
        Type::Condition => "a condition",
        Type::Number => "a number",
        Type::Text => "text",
    };
    if expression.can_be(wanted) { Ok(()) } else { Err(Problem::Expected(what).at(start)) }
}

fn deeper(depth: usize, start: &str) -> Result<usize, nom::Err<ParseFailure>> {
    if depth < MAX_DEPTH { Ok(depth + 1) } else { Err(Problem::TooDeep.at(start)) }
}
