//! Sets the host name, and writes `/etc/hosts` from its template.

use berth_cloud::{
    modules::hostname::{FILE, HOSTS_FILE, HostnameOp, name_in},
    op::Edit,
    paths, template,
};

use super::{
    files::{self, read_text},
    host::Host,
};
use crate::{
    host::files::{PUBLIC, write_unflushed},
    problem::{Context, Problem, Result},
};

pub fn execute(host: &Host, op: &HostnameOp) -> Result<()> {
    match op {
        HostnameOp::Set { name, create_file, keep_manual } => {
            let record = format!("{}/data/previous-hostname", paths::STATE);
            let (previous, current) = (read_text(&record)?, read_text(FILE)?);
            let (previous, current) = (previous.as_deref().and_then(name_in), current.as_deref().and_then(name_in));
            if *keep_manual && current.is_some() && previous.is_some() && current != previous {
                host.note(format_args!("{FILE} was changed by hand, and is kept"));
                return Ok(());
            }
            // Another program may have given the running system a name since the file was read.
            if *keep_manual && current == Some(name) {
                return write_unflushed(record, format!("{name}\n"), PUBLIC);
            }
            let (line, create_file) = (format!("{name}\n"), *create_file);
            write_unflushed(record, &line, PUBLIC)?;
            files::edit(host, &Edit::new(FILE, "", move |old| (create_file || old.is_some()).then(|| line.clone())))?;
            if let Err(error) = nix::unistd::sethostname(name) {
                host.warn(format_args!("the kernel refuses the host name {name}: {error}"));
            }
            Ok(())
        }
        HostnameOp::WriteHosts { names, template_path, built_in } => {
            let text = read_text(template_path)?.unwrap_or_else(|| built_in.clone());
            let hosts =
                template::render_leniently(&text, &names.variables()).map_err(Problem::fatal).context(template_path)?;
            files::edit(host, &Edit::new(HOSTS_FILE, "", move |_| Some(hosts.clone()))).map(drop)
        }
    }
}
