//! `final_message`, and with it `boot-finished`.

use crate::{
    facts::Facts,
    field::{Field, Result},
    module::{Frequency, Module, Stage},
    op::Op,
};

pub const MODULE: Module = Module::new("final_message", Stage::Final, Frequency::Always, &["final_message"], plan);

/// In the words that log watchers wait for.
const DEFAULT: &str = "Cloud-init v. $version finished at $timestamp. Datasource $datasource.  Up $uptime seconds";

fn plan(config: &Field<'_>, _: &Facts) -> Result<Vec<Op>> {
    let field = config.get("final_message");
    let message = field.text().inspect_err(|_| field.warn("must be text")).ok().flatten().map(str::trim);
    Ok(vec![Op::Finish(message.filter(|text| !text.is_empty()).unwrap_or(DEFAULT).to_owned())])
}
