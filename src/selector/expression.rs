//! A parsed selector, and its evaluation in three-valued logic, where `None` is unknown.

use foldhash::HashSet;

use super::like::LikePattern;
use super::property::{Candidate, Property};
use super::value::{Comparison, Number, Operator, Value};

/// A node of a selector's syntax tree. A chain of operators is one node with a list, so that its length
/// costs no stack, even in `drop`.
pub enum Expression {
    Null,
    Boolean(bool),
    Number(Number),
    Text(String),
    Property(Property),
    /// A first operand, and the operations that are applied to it from left to right.
    Arithmetic(Box<Self>, Vec<(Operator, Self)>),
    Compare(Comparison, Box<[Self; 2]>),
    /// The value to test, its lower bound and its upper bound.
    Between(Box<[Self; 3]>),
    In(Box<Self>, Box<List>),
    Like(Box<Self>, Box<LikePattern>),
    IsNull(Box<Self>),
    Not(Box<Self>),
    All(Vec<Self>),
    Any(Vec<Self>),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Type {
    Condition,
    Number,
    Text,
}

/// The members of an `IN` list.
#[derive(Default)]
pub struct List {
    pub texts: HashSet<String>,
    pub numbers: Vec<Number>,
}

impl Expression {
    /// Whether the expression could have this type for some message.
    pub fn can_be(&self, wanted: Type) -> bool {
        match self {
            Self::Property(_) => true,
            Self::Number(_) | Self::Arithmetic(..) => wanted == Type::Number,
            Self::Text(_) => wanted == Type::Text,
            _ => wanted == Type::Condition,
        }
    }

    pub fn negated_if(self, negated: bool) -> Self {
        if negated { Self::Not(self.into()) } else { self }
    }

    /// Evaluates the expression as a condition. A header that stands alone means `header = TRUE`.
    pub fn truth(&self, candidate: &Candidate) -> Option<bool> {
        self.value(candidate).map(|value| value.boolean() == Some(true))
    }

    fn value<'a>(&'a self, candidate: &'a Candidate) -> Option<Value<'a>> {
        let truth = match self {
            Self::Null => return None,
            Self::Number(number) => return Some(Value::Number(*number)),
            Self::Text(text) => return Some(candidate.text(text)),
            Self::Property(property) => return candidate.get(property),
            Self::Arithmetic(first, steps) => {
                let result = steps.iter().try_fold(first.number(candidate)?, |left, (operator, right)| {
                    operator.apply(left, right.number(candidate)?)
                });
                return result.map(Value::Number);
            }
            Self::Boolean(truth) => *truth,
            Self::Compare(comparison, sides) => {
                comparison.holds(sides[0].value(candidate)?, sides[1].value(candidate)?)
            }
            Self::Between(operands) => {
                let [subject, low, high] = &**operands;
                let subject = subject.value(candidate)?;
                let tests = [(Comparison::AtLeast, low), (Comparison::AtMost, high)].into_iter();
                combine(tests.map(|(test, bound)| Some(test.holds(subject, bound.value(candidate)?))), false)?
            }
            Self::In(subject, list) => list.contains(subject.value(candidate)?, candidate),
            Self::Like(subject, pattern) => {
                subject.value(candidate)?.text().is_some_and(|text| pattern.matches(text))
            }
            Self::IsNull(subject) => subject.value(candidate).is_none(),
            Self::Not(condition) => !condition.truth(candidate)?,
            Self::All(conditions) => combine(conditions.iter().map(|each| each.truth(candidate)), false)?,
            Self::Any(conditions) => combine(conditions.iter().map(|each| each.truth(candidate)), true)?,
        };
        Some(Value::Boolean(truth))
    }

    fn number(&self, candidate: &Candidate) -> Option<Number> {
        self.value(candidate)?.number()
    }
}

/// Combines the operands of AND or OR. One operand that equals `decisive` (false for AND, true for OR)
/// decides the result, even if others are unknown.
fn combine(truths: impl Iterator<Item = Option<bool>>, decisive: bool) -> Option<bool> {
    let mut outcome = Some(!decisive);
    for truth in truths {
        match truth {
            Some(truth) if truth == decisive => return Some(decisive),
            Some(_) => {}
            None => outcome = None,
        }
    }
    outcome
}

impl List {
    /// Whether `value` equals any member.
    fn contains(&self, value: Value, candidate: &Candidate) -> bool {
        let among_texts = match value.text() {
            Some(text) => self.texts.contains(text),
            None => self.texts.iter().any(|text| Comparison::Equal.holds(value, candidate.text(text))),
        };
        let among_numbers = |number: Number| self.numbers.iter().any(|&member| number.order(member).is_eq());
        among_texts || (!self.numbers.is_empty() && value.number().is_some_and(among_numbers))
    }
}
