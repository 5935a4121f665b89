//! Opens a credentials folder of kube-aws's, in memory and without changing it.

use std::{
    env,
    io::{self, IsTerminal, Write},
    path::Path,
    process::{Command, Stdio},
};

use anyhow::Result;
use berth_model::{
    Cluster,
    credentials::{
        Material,
        kube_aws::{self, Import},
    },
};
use berth_shared::sealed::Secret;
use time::OffsetDateTime;

use crate::{
    aws::Aws,
    error::Problem,
    local::folder::{file_names, read_files},
    terminal::say,
    text::table,
};

const PASSPHRASE: &str = "KUBE_AWS_CA_KEY_PASSPHRASE";

pub async fn import(cluster: &Cluster, aws: &Aws, from: &Path, keeps_authority: bool) -> Result<Material> {
    let names = file_names(from)?;
    if !kube_aws::is_folder(&names) {
        let cause = format!("{} is not a credentials folder of kube-aws's: there is no ca.pem", from.display());
        return Err(Problem::invalid(cause)
            .remedy("for certificates of your own, set manageCertificates: false")
            .into());
    }
    say(format_args!("importing {}, which is kube-aws's and stays as it is", from.display()));
    let wanted = names.iter().filter(|name| kube_aws::is_read(name)).cloned();
    let mut import = Import::new(&read_files(from, wanted)?, keeps_authority);
    for source in import.sources.iter_mut().filter(|source| source.is_encrypted) {
        source.content = aws.kms.decrypt(source.content.expose(), &from.join(&source.file).to_string_lossy()).await?;
    }
    let imported = import.finish(cluster, &names, unlock, OffsetDateTime::now_utc());
    let imported = imported.map_err(|error| Problem::invalid(format!("{}: {error}", from.display())))?;
    say(table(["FILE", "VERDICT", "NOTE"], imported.verdicts).trim_end());
    imported.warnings.iter().for_each(|warning| say(format_args!("warning: {warning}")));
    Ok(imported.material)
}

/// Such keys use ciphers that only OpenSSL still has. The key goes through pipes, and OpenSSL asks for the passphrase.
fn unlock(key: &[u8]) -> Result<Secret, String> {
    let mut openssl = Command::new("openssl");
    openssl.arg("pkey").stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    if env::var_os(PASSPHRASE).is_some() {
        openssl.args(["-passin", &format!("env:{PASSPHRASE}")]);
    } else if !io::stdin().is_terminal() {
        return Err(format!("has a passphrase: put it in {PASSPHRASE}"));
    }
    let mut run = || {
        let mut child = openssl.spawn()?;
        child.stdin.take().expect("it is piped").write_all(key)?;
        child.wait_with_output()
    };
    match run() {
        Ok(output) if output.status.success() => Ok(Secret::new(output.stdout)),
        Ok(_) => Err("does not open with that passphrase".into()),
        Err(error) => Err(format!("has a passphrase, and openssl, which would open it, cannot be run: {error}")),
    }
}
