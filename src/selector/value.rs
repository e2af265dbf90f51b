//! Values: how text is read as other types, how they compare, and arithmetic.

use std::cmp::Ordering;

#[derive(Clone, Copy)]
pub enum Value<'a> {
    Boolean(bool),
    Number(Number),
    Text(&'a str),
}

#[derive(Clone, Copy)]
pub enum Number {
    Integer(i64),
    /// A number that is neither infinite nor NaN.
    Float(f64),
}

/// A comparison operator. `<>` is parsed as the negation of `Equal`, which makes it true of values that
/// cannot be compared.
#[derive(Clone, Copy)]
pub enum Comparison {
    Equal,
    Less,
    AtMost,
    Greater,
    AtLeast,
}

#[derive(Clone, Copy)]
pub enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

impl Value<'_> {
    pub fn boolean(self) -> Option<bool> {
        match self {
            Self::Boolean(truth) => Some(truth),
            Self::Text(text) if text.trim_ascii().eq_ignore_ascii_case("true") => Some(true),
            Self::Text(text) if text.trim_ascii().eq_ignore_ascii_case("false") => Some(false),
            _ => None,
        }
    }

    pub fn number(self) -> Option<Number> {
        match self {
            Self::Boolean(_) => None,
            Self::Number(number) => Some(number),
            Self::Text(text) => {
                let text = text.trim_ascii();
                text.parse().map(Number::Integer).ok().or_else(|| Number::finite(text.parse().ok()?))
            }
        }
    }

    /// Compares two values, or returns `None` if their types do not fit. Text is read as the type of the
    /// other value.
    fn order(self, other: Self) -> Option<Ordering> {
        match (self, other) {
            (Self::Text(left), Self::Text(right)) => Some(left.cmp(right)),
            (Self::Boolean(_), _) | (_, Self::Boolean(_)) => Some(self.boolean()?.cmp(&other.boolean()?)),
            _ => Some(self.number()?.order(other.number()?)),
        }
    }
}

impl Number {
    pub fn finite(float: f64) -> Option<Self> {
        float.is_finite().then_some(Self::Float(float))
    }

    /// Compares two numbers exactly. Converting to `f64` keeps their order but can make a tie, which their
    /// whole parts then break.
    pub fn order(self, other: Self) -> Ordering {
        let rounded = self.rounded().partial_cmp(&other.rounded()).unwrap_or(Ordering::Equal);
        rounded.then_with(|| self.whole().cmp(&other.whole()))
    }

    fn rounded(self) -> f64 {
        match self {
            Self::Integer(integer) => integer as f64,
            Self::Float(float) => float,
        }
    }

    fn whole(self) -> i128 {
        match self {
            Self::Integer(integer) => integer.into(),
            Self::Float(float) => float as i128,
        }
    }
}

impl Comparison {
    /// Whether the comparison is true. As in JMS, values of unlike types compare as false, not as unknown.
    ///
    /// Two texts that are both numbers are ordered as numbers. They are equal only as texts, since they may
    /// be ids, such as `007` and `7`.
    pub fn holds(self, left: Value, right: Value) -> bool {
        let as_numbers = match (self, left, right) {
            (Self::Equal, ..) => None,
            (_, Value::Text(_), Value::Text(_)) => left.number().zip(right.number()),
            _ => None,
        };
        let order = as_numbers.map(|(left, right)| left.order(right)).or_else(|| left.order(right));
        order.is_some_and(|order| match self {
            Self::Equal => order.is_eq(),
            Self::Less => order.is_lt(),
            Self::AtMost => order.is_le(),
            Self::Greater => order.is_gt(),
            Self::AtLeast => order.is_ge(),
        })
    }
}

impl Operator {
    /// Computes the result, which is `None` on overflow and on division by zero.
    pub fn apply(self, left: Number, right: Number) -> Option<Number> {
        let (Number::Integer(left), Number::Integer(right)) = (left, right) else {
            return self.on_floats(left.rounded(), right.rounded());
        };
        let exact = match self {
            Self::Add => left.checked_add(right),
            Self::Subtract => left.checked_sub(right),
            Self::Multiply => left.checked_mul(right),
            Self::Divide | Self::Remainder if right == 0 => None,
            // As in ActiveMQ, 5 / 2 is 2.5.
            Self::Divide if left.wrapping_rem(right) != 0 => {
                return self.on_floats(left as f64, right as f64);
            }
            Self::Divide => left.checked_div(right),
            Self::Remainder => Some(left.wrapping_rem(right)),
        };
        exact.map(Number::Integer)
    }

    fn on_floats(self, left: f64, right: f64) -> Option<Number> {
        Number::finite(match self {
            Self::Add => left + right,
            Self::Subtract => left - right,
            Self::Multiply => left * right,
            Self::Divide => left / right,
            Self::Remainder => left % right,
        })
    }
}
