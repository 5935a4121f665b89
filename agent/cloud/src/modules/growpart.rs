//! `growpart` and `resize_rootfs`: use all of a volume that is larger than its image.

use crate::{
    facts::Facts,
    field::{Field, Result},
    module::{Frequency, Module, Stage},
    op::Op,
    system::{SystemOp, decide},
};

pub const GROWPART: Module = Module::new("growpart", Stage::Network, Frequency::Always, &["growpart"], growpart);
pub const RESIZEFS: Module = Module::new("resizefs", Stage::Network, Frequency::Always, &["resize_rootfs"], resizefs);

fn growpart(config: &Field<'_>, _: &Facts) -> Result<Vec<Op>> {
    let config = config.get("growpart");
    if config.is_present() && !config.is_map() {
        config.warn("must be a map, so nothing is grown; to say that, write `growpart: {mode: 'off'}`");
        return Ok(Vec::new());
    }
    let (mode, devices) = (config.get("mode"), config.get("devices"));
    let devices = if devices.is_present() { devices.texts()? } else { vec!["/".into()] };
    let ignores_marker = config.get("ignore_growroot_disabled").flag(false);
    let is_off = mode.value().and_then(|mode| mode.boolean()) == Some(false);
    if is_off && (mode.text()? != Some("off") || mode.value().is_some_and(|mode| mode.bare_boolean().is_some())) {
        mode.deprecated("mode: \"off\"");
    }
    if devices.is_empty() || is_off {
        return Ok(Vec::new());
    }
    if !["auto", "growpart"].contains(&mode.text_or("auto")?) {
        return Err(mode.error("must be auto, growpart or off"));
    }
    Ok(vec![decide("", move |machine| {
        let grow = devices.iter().map(|device| Op::from(SystemOp::Grow(device.clone())).or_warn());
        Ok(if ignores_marker || !machine.exists("/etc/growroot-disabled") { grow.collect() } else { Vec::new() })
    })])
}

fn resizefs(config: &Field<'_>, _: &Facts) -> Result<Vec<Op>> {
    let resize = config.get("resize_rootfs");
    let in_background = resize.text()? == Some("noblock");
    Ok((in_background || resize.flag(true))
        .then(|| SystemOp::ResizeRoot { in_background }.into())
        .into_iter()
        .collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{system::fake::Fake, testing::plan};

    #[test]
    fn the_root_grows_unless_the_config_or_the_image_says_no() {
        let grown = |files, yaml| Fake(files).plan(GROWPART, "rocky", yaml).lines().len();
        let marker = &[("/etc/growroot-disabled", "")];
        assert_eq!(grown(&[], "{}"), 1);
        assert_eq!(grown(&[], "growpart: {devices: [/, /dev/xvdb1]}"), 2);
        assert_eq!([grown(&[], "growpart: {mode: off}"), grown(&[], "growpart: {mode: false}")], [0, 0]);
        assert_eq!([grown(marker, "{}"), grown(marker, "growpart: {ignore_growroot_disabled: true}")], [0, 1]);
        assert!(plan(GROWPART, "debian", "growpart: {mode: gpart}").error.is_some());
    }

    #[test]
    fn the_filesystem_grows_now_later_or_not_at_all() {
        let lines = |yaml| plan(RESIZEFS, "amazon", yaml).lines().join("\n");
        assert_eq!(lines("{}"), "grow the root filesystem to fit");
        assert_eq!(lines("resize_rootfs: noblock"), "grow the root filesystem to fit, in the background");
        assert_eq!(lines("resize_rootfs: false"), "");
    }
}
