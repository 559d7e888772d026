//! Why a request to the API server failed.

/// A failed request to the API server.
#[derive(Debug, thiserror::Error)]
pub enum ApiError {
    /// The cluster has no DRA.
    #[error(
        "the cluster serves none of resource.k8s.io v1, v1beta2 and v1beta1; use Kubernetes 1.34 \
         or later, or on 1.32 and 1.33 turn on the DynamicResourceAllocation gate and \
         resource.k8s.io/v1beta1"
    )]
    NotServed,
    /// The API server answered with an error status.
    #[error("{message}")]
    Refused {
        /// The HTTP status.
        code: u16,
        /// The server's own explanation.
        message: String,
    },
    /// No answer arrived. The server may still have carried out a write.
    #[error("cannot reach the API server: {0}")]
    Unreachable(String),
    /// An object does not have the shape of its kind.
    #[error("cannot convert an API object: {0}")]
    Convert(#[from] serde_json::Error),
}

impl From<kube::Error> for ApiError {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => {
                Self::Refused { code: status.code, message: status.message }
            }
            other => Self::Unreachable(polydra_model::describe(&other)),
        }
    }
}

/// A request that outlasts its deadline counts as one that did not reach the server.
impl From<tokio::time::error::Elapsed> for ApiError {
    fn from(elapsed: tokio::time::error::Elapsed) -> Self {
        Self::Unreachable(elapsed.to_string())
    }
}

impl ApiError {
    /// The HTTP status of a refusal, or `None` for any other failure.
    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Refused { code, .. } => Some(*code),
            _ => None,
        }
    }

    /// Whether the object, or its whole kind, does not exist.
    pub fn is_not_found(&self) -> bool {
        self.code() == Some(404)
    }

    /// Whether the object exists already, or has changed since it was read.
    pub fn is_conflict(&self) -> bool {
        self.code() == Some(409)
    }

    /// Whether the same request may well succeed later.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Unreachable(_) | Self::Refused { code: 429 | 500.., .. })
    }
}
