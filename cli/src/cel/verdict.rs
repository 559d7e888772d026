//! The result of one clause on one device.

use std::rc::Rc;

/// The variants are in the order in which one outweighs the next, so `min` is a conjunction.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    /// The clause is false.
    No,
    /// The clause cannot be evaluated here, for this reason. The scheduler may well have an answer.
    Unknown(Rc<str>),
    /// The clause fails with this error, in the scheduler too.
    Error(Rc<str>),
    /// The clause is true.
    Yes,
}

/// Why a clause cannot be evaluated here.
#[derive(Debug, thiserror::Error)]
pub enum Unsupported {
    #[error("its syntax is not supported")]
    Syntax,
    #[error("it builds an object")]
    BuildsObject,
    #[error("it is too large")]
    TooLarge,
    /// A macro's variable has the name of a binding.
    #[error("{0} has two meanings")]
    Shadowed(String),
    #[error("{0} is not supported")]
    Function(String),
    #[error("the type of {0} is not supported")]
    AttributeType(String),
    /// The library's own message, such as one about an overload that only the scheduler has.
    #[error("{0}")]
    Library(String),
    #[error("the CEL library failed")]
    Panicked,
}

impl From<&Unsupported> for Verdict {
    fn from(reason: &Unsupported) -> Self {
        Self::Unknown(reason.to_string().into())
    }
}
