//! An error as AWS reports one.

#[derive(Debug, Clone, thiserror::Error)]
#[error("{code}: {message}")]
pub struct Error {
    pub status: u16,
    pub code: String,
    pub message: String,
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    pub fn new(code: &str, message: impl ToString) -> Self {
        Self { status: 400, code: code.into(), message: message.to_string() }
    }

    pub fn invalid(message: impl ToString) -> Self {
        Self::new("ValidationError", message)
    }

    /// Something that AWS may well accept, but that the lab does not model.
    pub fn unknown(what: impl std::fmt::Display) -> Self {
        Self::invalid(format!("The lab does not know {what}"))
    }

    pub fn internal(cause: impl std::fmt::Display) -> Self {
        Self::new("InternalFailure", format!("{cause:#}")).status(500)
    }

    pub fn status(self, status: u16) -> Self {
        Self { status, ..self }
    }
}

/// Returns an error with this code and message unless the condition holds.
macro_rules! check {
    ($condition:expr, $code:expr, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::error::Error::new($code, format!($($message)+)));
        }
    };
}
pub(crate) use check;

pub const INVALID: &str = "ValidationError";
