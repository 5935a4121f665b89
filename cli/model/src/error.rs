//! What can go wrong once a cluster file has been read.

use berth_shared::{bundle::BundleError, pki::PkiError, sealed::SealError, spec::RoleKind, versioned::FormatError};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{cause} (restore {file} from version control)")]
    Damaged { file: String, cause: String },
    #[error("{file}: {cause}")]
    Newer { file: String, cause: FormatError },
    #[error(
        "berth.lock belongs to {locked}, but the cluster file describes {wanted}: a cluster keeps its name and region, \
         so change the file back, or start the new cluster in a folder without berth.lock and credentials/"
    )]
    ForeignLock { locked: String, wanted: String },
    #[error("berth.lock does not pin {0}: run `berth lock`")]
    Unpinned(String),
    #[error(
        "credentials/ belongs to the cluster with id {credentials}, and berth.lock to {lock}: \
         restore the pair that was made together"
    )]
    ForeignCredentials { credentials: String, lock: String },
    #[error("credentials/ is sealed under {sealed}, but kmsKeyArn is {wanted}: change kmsKeyArn back")]
    OtherKey { sealed: String, wanted: String },
    #[error("credentials/{0} is missing: restore it from version control")]
    MissingCredential(String),
    #[error("no data key was given for the {0} role")]
    MissingDataKey(RoleKind),
    #[error("{what} expired on {date}: no node can start with it")]
    Expired { what: String, date: time::Date },
    /// Each fault starts with the name of its file.
    #[error("{}", .0.join("\n"))]
    Unfit(Vec<String>),
    #[error("{file}: {cause}\nremedy: mend that, or import the rest under a new CA with berth credentials --new-ca")]
    OldAuthority { file: String, cause: String },
    #[error("{0} is not the one that the cluster was made with, and cannot be replaced")]
    Irreplaceable(String),
    #[error("credentials/ was made with manageCertificates: {was_managed}, which cannot change: change it back")]
    OtherSigner { was_managed: bool },
    #[error("{key} needs a secret that credentials/ lacks: seal it with `berth credentials {option} FILE`")]
    NotSealed { key: &'static str, option: &'static str },
    #[error(
        "manageCertificates is false, so berth needs these leaves and the certificates of their four CAs:\n{}\n\
         remedy: put them in one folder, and run berth credentials --from DIR", .0.join("\n")
    )]
    NoLeaves(Vec<String>),
    #[error("the leaf {name} no longer fits: {cause}. Issue it again, and run `berth credentials --from DIR`")]
    StaleLeaf { name: &'static str, cause: String },
    #[error("with manageCertificates: false berth has no CA key to sign with: list yourself under access")]
    NoSigner,
    #[error("the stack {stack} has no valid output {key}: run `berth apply` to bring it up to date")]
    Output { stack: String, key: String },
    #[error("the cluster file has no etcd member {member}: {known}")]
    NoMember { member: String, known: String },
    #[error("{member} cannot be in the subnet {subnet}: {cause}")]
    MemberSubnet { member: String, subnet: String, cause: String },
    #[error("{group}: {cause}")]
    Bundle { group: String, cause: BundleError },
    #[error("stack {stack} has {found} {unit}, over AWS's limit of {limit}: {remedy}")]
    OverLimit { stack: String, unit: &'static str, found: usize, limit: usize, remedy: &'static str },
    #[error(
        "{group}: with its cloudConfig the user-data is {bytes} bytes, over EC2's limit of 16384: \
         move large files to customFiles"
    )]
    UserDataTooLarge { group: String, bytes: usize },
    #[error("cloudformation.{stack}: {cause}")]
    Addition { stack: String, cause: String },
    #[error(transparent)]
    Pki(#[from] PkiError),
    #[error(transparent)]
    Seal(#[from] SealError),
}

impl Error {
    pub(crate) fn unfit(file: &str, cause: impl std::fmt::Display) -> Self {
        Self::Unfit(vec![format!("{file}: {cause}")])
    }

    pub(crate) fn stored(file: &str, cause: FormatError) -> Self {
        match cause {
            FormatError::Version { .. } | FormatError::Key { .. } => Self::Newer { file: file.to_owned(), cause },
            FormatError::Damaged { .. } => Self::Damaged { file: file.to_owned(), cause: cause.to_string() },
        }
    }
}
