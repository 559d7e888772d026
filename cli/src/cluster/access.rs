//! The answers to reads that the cluster may refuse, or not serve.

use polydra_kubernetes::ApiError;

/// An answer of the API server that a command can go on with.
#[derive(Debug)]
pub enum Access<T> {
    Read(T),
    /// The user may not read it.
    Forbidden,
    /// There is no such object, or no such kind.
    Missing,
}

/// The objects of a namespaced kind, from as many namespaces as the user may read.
pub struct Listed<T> {
    pub items: Vec<T>,
    pub reach: Reach,
}

/// Which namespaces a list covers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    All,
    /// Only the user's own namespace.
    Home,
    Nothing,
}

impl<T> Access<T> {
    /// Turns a 403 or a 404 into an answer, and passes any other error on.
    pub fn of(answer: Result<T, ApiError>) -> Result<Self, ApiError> {
        match answer {
            Ok(read) => Ok(Self::Read(read)),
            Err(ApiError::Refused { code: 403, .. }) => Ok(Self::Forbidden),
            Err(error) if error.is_not_found() => Ok(Self::Missing),
            Err(error) => Err(error),
        }
    }

    pub fn is_forbidden(&self) -> bool {
        matches!(self, Self::Forbidden)
    }

    pub fn is_read(&self) -> bool {
        matches!(self, Self::Read(_))
    }

    pub fn as_read(&self) -> Option<&T> {
        match self {
            Self::Read(read) => Some(read),
            Self::Forbidden | Self::Missing => None,
        }
    }

    pub fn ok(self) -> Option<T> {
        match self {
            Self::Read(read) => Some(read),
            Self::Forbidden | Self::Missing => None,
        }
    }

    pub fn map<U>(self, convert: impl FnOnce(T) -> U) -> Access<U> {
        match self {
            Self::Read(read) => Access::Read(convert(read)),
            Self::Forbidden => Access::Forbidden,
            Self::Missing => Access::Missing,
        }
    }
}

impl<T> Access<Vec<T>> {
    /// The objects, of which there are none if they could not be read.
    pub fn items(&self) -> &[T] {
        match self {
            Self::Read(items) => items,
            Self::Forbidden | Self::Missing => &[],
        }
    }
}
