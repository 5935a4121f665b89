//! Host keys, authorized keys and sshd's settings.

use std::{
    collections::BTreeMap,
    fs,
    os::unix::fs::{MetadataExt, chown},
    path::{Path, PathBuf},
};

use berth_cloud::{
    facts::Facts,
    field::Ledger,
    instance_data::InstanceData,
    modules::{
        ssh::{SshOp, host_key},
        users::roster,
    },
    op::{Edit, File, Program},
    read::{self, Sources},
    sshd::{self, Key},
};

use super::{
    files::{self, read_text},
    host::Host,
    host_keys::{self, FOLDER},
    log::{Log, to_console},
    passwd::{self, Account},
    source,
};
use crate::{
    host::files::{PRIVATE, PUBLIC, if_present},
    problem::{Context, Problem, Result},
};

pub async fn execute(host: &Host, op: &SshOp) -> Result<()> {
    match op {
        SshOp::RemoveHostKeys => host_key_files()?.iter().try_for_each(files::remove),
        SshOp::Generate { kinds, is_quiet } => host_keys::generate(host, kinds, *is_quiet).await,
        SshOp::DerivePublic(kind) => {
            let public = host.read(&Program::new(["ssh-keygen", "-y", "-f", &host_key(kind)])).await?;
            let line = format!("{} root@localhost\n", public.trim());
            files::write(host, &File::new(host_key(kind) + ".pub", line, PUBLIC))
        }
        SshOp::Authorize { user, keys, options } => {
            authorize(host, user, keys.clone(), options.clone()).context(format!("authorizing keys for {user}"))
        }
        SshOp::Configure { name, value, repeats } => configure(host, name, value.clone(), *repeats).await,
        SshOp::ShowAuthorized(users) => users.iter().try_for_each(|user| show_authorized(host, user)),
        SshOp::ShowHostKeys { no_fingerprint, no_key } => show_host_keys(host, no_fingerprint, no_key),
    }
}

fn host_key_files() -> Result<Vec<PathBuf>> {
    let entries = if_present(fs::read_dir(FOLDER)).context(FOLDER)?.into_iter().flatten();
    let mut paths = entries.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    paths.retain(|path| {
        path.to_string_lossy().strip_prefix("/etc/ssh/ssh_host_").is_some_and(|rest| rest.contains("key"))
    });
    paths.sort();
    Ok(paths)
}

fn keys_file(user: &str, account: &Account) -> Result<String> {
    Ok(sshd::keys_file(&read_text(sshd::CONFIG)?.unwrap_or_default(), user, &account.home.to_string_lossy()))
}

/// For use outside a stage, and beside a live cloud-init too. Returns what to note.
pub fn authorize_default_user(keys: &[String]) -> Result<String> {
    let root = Path::new("/");
    let (image, instance) = (source::image_config(root)?, InstanceData::default());
    let found = read::read(&Sources { user_data: &[], image: &image, instance: &instance, included: &BTreeMap::new() });
    let facts = Facts { distro: source::distro(root)?, instance, container_linux: false, scripts: Vec::new() };
    let user = roster::default_name(&Ledger::default().root(&found.config), &facts).unwrap_or_default();
    let user = user.ok_or_else(|| Problem::fatal("the image has no default user"))?;
    if passwd::user(&user)?.is_none() {
        return Ok(format!("degraded: there is no user {user} to take them; add `default` to cloudConfig's `users`"));
    }
    let host = Host::new(facts, Log::open().into(), Vec::new());
    authorize(&host, &user, keys.to_vec(), None).context(format!("authorizing keys for {user}"))?;
    Ok(format!("for {user}"))
}

fn authorize(host: &Host, user: &str, keys: Vec<String>, options: Option<String>) -> Result<()> {
    let account = passwd::user(user)?.ok_or_else(|| Problem::fatal("there is no such user"))?;
    let path = keys_file(user, &account)?;
    // Root must not be led to write wherever a user's link points.
    let is_users_link =
        |path: &&Path| fs::symlink_metadata(path).is_ok_and(|link| link.is_symlink() && link.uid() != 0);
    if let Some(link) = Path::new(&path).ancestors().find(is_users_link) {
        return Err(Problem::fatal(format!("{} is a link that root does not own", link.display())));
    }
    let owner = (Some(account.uid), Some(account.gid));
    let missing: Vec<_> = Path::new(&path).ancestors().skip(1).take_while(|folder| !folder.exists()).collect();
    for folder in missing.into_iter().rev() {
        let is_private = folder.starts_with(&account.home);
        files::make_folders(host, folder, if is_private { owner } else { (None, None) })?;
        files::set_mode(folder, if is_private { 0o700 } else { 0o755 })?;
    }
    let is_new = !Path::new(&path).exists();
    let merge = move |old: Option<&str>| Some(sshd::authorize(old.unwrap_or_default(), &keys, options.as_deref()));
    files::edit(host, &Edit { mode: PRIVATE, ..Edit::new(&path, "", merge) })?;
    if is_new {
        chown(&path, owner.0, owner.1)?;
    }
    Ok(())
}

async fn configure(host: &Host, name: &'static str, value: String, repeats: bool) -> Result<()> {
    let path = sshd::settings_file(&read_text(sshd::CONFIG)?.unwrap_or_default());
    let set = move |old: Option<&str>| Some(sshd::set(old.unwrap_or_default(), name, &value, repeats));
    let mode = if path == sshd::DROP_IN { PRIVATE } else { PUBLIC };
    if !files::edit(host, &Edit { mode, ..Edit::new(path, "", set) })? {
        return Ok(());
    }
    let unit = if host.facts.distro.is_debian_like() { "ssh.service" } else { "sshd.service" };
    // sshd is ordered after the network stage, so an ordinary job would wait for this very process.
    if host.systemctl(&["is-active", "--quiet", unit]).await.is_ok()
        && let Err(problem) = host.systemctl(&["restart", "--job-mode=ignore-dependencies", unit]).await
    {
        host.warn(problem);
    }
    Ok(())
}

fn show_authorized(host: &Host, user: &str) -> Result<()> {
    let Some(account) = passwd::user(user)? else { return Ok(()) };
    let path = keys_file(user, &account)?;
    // cloud-init leaves every user a file with the right owner and mode, and later tools append to it.
    if !Path::new(&path).exists() && account.home.is_dir() {
        authorize(host, user, Vec::new(), None).unwrap_or_else(|problem| host.note(problem));
    }
    let text = read_text(path)?.unwrap_or_default();
    let fingerprints = text.lines().filter_map(|line| Key::parse(line)?.fingerprint());
    let lines: String = fingerprints.map(|line| format!("ci-info: authorized for {user}: {line}\n")).collect();
    show(host, &if lines.is_empty() { format!("ci-info: no key is authorized for {user}\n") } else { lines });
    Ok(())
}

/// Between the lines that tools look for in `get-console-output`.
fn show_host_keys(host: &Host, no_fingerprint: &[String], no_key: &[String]) -> Result<()> {
    let (mut fingerprints, mut keys) = (String::new(), String::new());
    for path in host_key_files()?.iter().filter(|path| path.to_string_lossy().ends_with("key.pub")) {
        let text = read_text(path)?.unwrap_or_default();
        let Some(key) = Key::parse(&text) else { continue };
        let is_in = |list: &[String]| list.iter().any(|kind| kind == key.kind);
        fingerprints.extend(key.fingerprint().filter(|_| !is_in(no_fingerprint)).map(|line| line + "\n"));
        keys.extend((!is_in(no_key)).then(|| format!("{}\n", text.trim())));
    }
    for (title, lines) in [("FINGERPRINTS", fingerprints), ("KEYS", keys)].iter().filter(|(_, lines)| !lines.is_empty())
    {
        show(host, &format!("-----BEGIN SSH HOST KEY {title}-----\n{lines}-----END SSH HOST KEY {title}-----\n"));
    }
    Ok(())
}

fn show(host: &Host, text: &str) {
    if !to_console(text) {
        host.say(text.trim_end());
    }
}
