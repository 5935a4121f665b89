//! What an operation does to files, as far as that is known without a machine. For `render` and for tests.

use crate::{
    modules::{
        hostname::{self, HostnameOp},
        ssh::SshOp,
        users::AccountOp,
        write_files::FileOp,
    },
    op::{Edit, File, Op},
    sshd, template,
};

pub enum Effect {
    Write(File),
    Edit(Edit),
    Remove(String),
}

pub fn effects<'a>(ops: impl IntoIterator<Item = &'a Op>) -> Vec<Effect> {
    let ops: Vec<_> = ops.into_iter().flat_map(plain).collect();
    ops.iter().filter_map(|op| effect(op, &ops)).collect()
}

fn plain(op: &Op) -> Vec<Op> {
    let open = |leaf: &Op| match leaf {
        Op::System(op) => op.assumed().iter().flat_map(plain).collect(),
        leaf => vec![leaf.clone()],
    };
    op.leaves().into_iter().flat_map(open).collect()
}

fn effect(op: &Op, all: &[Op]) -> Option<Effect> {
    Some(match op.clone() {
        Op::File(FileOp::Write { source: Some(source), .. }) if !source.has_fallback => return None,
        Op::Write(file) | Op::File(FileOp::Write { file, .. }) => Effect::Write(file),
        Op::Edit(edit) => Effect::Edit(edit),
        Op::Remove(path) => Effect::Remove(path),
        Op::Hostname(HostnameOp::Set { name, create_file, keep_manual: false }) => {
            let change = move |old: Option<&str>| (create_file || old.is_some()).then(|| format!("{name}\n"));
            Effect::Edit(Edit::new(hostname::FILE, "", change))
        }
        Op::Hostname(HostnameOp::WriteHosts { names, built_in, .. }) => Effect::Write(File::new(
            hostname::HOSTS_FILE,
            template::render_leniently(&built_in, &names.variables()).ok()?,
            0o644,
        )),
        Op::Ssh(SshOp::Authorize { user, keys, options }) => {
            let change = move |old: Option<&str>| Some(sshd::authorize(old.unwrap_or(""), &keys, options.as_deref()));
            Effect::Edit(Edit { mode: 0o600, ..Edit::new(sshd::keys_file("", &user, &home(&user, all)), "", change) })
        }
        Op::Ssh(SshOp::Configure { name, value, repeats }) => {
            let change = move |old: Option<&str>| Some(sshd::set(old.unwrap_or(""), name, &value, repeats));
            Effect::Edit(Edit { mode: 0o600, ..Edit::new(sshd::DROP_IN, "", change) })
        }
        _ => return None,
    })
}

fn home(name: &str, all: &[Op]) -> String {
    let given = all.iter().find_map(|op| match op {
        Op::Account(AccountOp::User(user)) if user.name == name => {
            user.options.iter().skip_while(|word| *word != "--home-dir").nth(1).cloned()
        }
        _ => None,
    });
    given.unwrap_or_else(|| if name == "root" { "/root".into() } else { format!("/home/{name}") })
}
