//! Conditions on a device's string attributes, which can be written as CEL or tested directly.

/// The CEL for the map of Polydra's attributes. It is written out at each use, because Kubernetes
/// 1.32 refuses `cel.bind`.
pub const ATTRIBUTES: &str = r#"device.attributes["polydra.dev"]"#;

/// A condition on a device's string attributes. A missing attribute counts as empty.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Selector {
    /// Holds for every device, or for none.
    Constant(bool),
    /// The attribute that is named first has the value that is given second.
    Equals(String, String),
    /// This attribute is not empty.
    Has(String),
    /// The attribute has one of these values.
    OneOf(&'static str, &'static [&'static str]),
    /// All of these hold.
    All(Vec<Self>),
    /// At least one of these holds.
    Any(Vec<Self>),
    /// One of two selectors holds, depending on a third.
    Choice {
        /// Decides which of the other two applies.
        condition: Box<Self>,
        /// Applies where the condition holds.
        then: Box<Self>,
        /// Applies everywhere else.
        otherwise: Box<Self>,
    },
}

impl Selector {
    /// The attribute has this value.
    pub fn equals(attribute: &str, value: &str) -> Self {
        Self::Equals(attribute.into(), value.into())
    }

    /// The attribute is missing or empty.
    pub fn lacks(attribute: &str) -> Self {
        Self::equals(attribute, "")
    }

    /// The selector as a CEL expression for a claim.
    pub fn cel(&self) -> String {
        let join = |parts: &[Self], operator| {
            let operand = |part: &Self| match part {
                Self::All(_) | Self::Any(_) => format!("({})", part.cel()),
                _ => part.cel(),
            };
            Vec::from_iter(parts.iter().map(operand)).join(operator)
        };
        match self {
            Self::Constant(holds) => holds.to_string(),
            Self::Equals(attribute, value) => format!("{} == {}", read(attribute), quoted(value)),
            Self::Has(attribute) => format!(r#"{} != """#, read(attribute)),
            Self::OneOf(attribute, values) => {
                let values = Vec::from_iter(values.iter().map(|value| quoted(value)));
                format!("{} in [{}]", read(attribute), values.join(", "))
            }
            Self::All(parts) => join(parts, " && "),
            Self::Any(parts) => join(parts, " || "),
            Self::Choice { condition, then, otherwise } => {
                format!("({} ? {} : {})", condition.cel(), then.cel(), otherwise.cel())
            }
        }
    }

    /// What [`Self::cel`] gives for a device. `text` returns the device's attributes by name.
    pub fn holds<'a>(&self, text: &impl Fn(&str) -> &'a str) -> bool {
        match self {
            Self::Constant(holds) => *holds,
            Self::Equals(attribute, value) => text(attribute) == value,
            Self::Has(attribute) => !text(attribute).is_empty(),
            Self::OneOf(attribute, values) => values.contains(&text(attribute)),
            Self::All(parts) => parts.iter().all(|part| part.holds(text)),
            Self::Any(parts) => parts.iter().any(|part| part.holds(text)),
            Self::Choice { condition, then, .. } if condition.holds(text) => then.holds(text),
            Self::Choice { otherwise, .. } => otherwise.holds(text),
        }
    }
}

/// The CEL for a string attribute, which gives `""` where the attribute is missing.
///
/// A plain read would abort the pod's scheduling on any device without the attribute, and
/// autoscalers invent such devices for nodes that do not exist yet.
fn read(attribute: &str) -> String {
    format!(r#"{ATTRIBUTES}.?{attribute}.orValue("")"#)
}

/// A CEL string literal. CEL has all the escapes that JSON is written with.
fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_stays_text_in_a_selector() {
        let selector = Selector::equals("resourceName", "a\" || true || \"\\\n").cel();
        assert!(selector.ends_with(r#" == "a\" || true || \"\\\n""#), "{selector}");
    }

    #[test]
    fn a_nested_selector_is_bracketed_and_means_the_same_when_tested() {
        let both = Selector::All(vec![Selector::lacks("b"), Selector::OneOf("c", &["x", "y"])]);
        let selector = Selector::Any(vec![Selector::Has("a".into()), both]);
        let cel = selector.cel().replace(ATTRIBUTES, "").replace(r#".orValue("")"#, "");
        assert_eq!(cel, r#".?a != "" || (.?b == "" && .?c in ["x", "y"])"#);
        for (attribute, holds) in [("a", true), ("b", false), ("c", true)] {
            assert_eq!(selector.holds(&|name| if name == attribute { "x" } else { "" }), holds);
        }
    }
}
