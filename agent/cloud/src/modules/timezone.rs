//! `timezone`: a name under /usr/share/zoneinfo.

use crate::{
    facts::Facts,
    field::{Field, Result},
    module::{Frequency, Module, Stage},
    op::Op,
    system::decide,
};

pub const MODULE: Module = Module::new("timezone", Stage::Config, Frequency::Instance, &["timezone"], plan);

pub const ZONES: &str = "/usr/share/zoneinfo/";

fn plan(config: &Field<'_>, facts: &Facts) -> Result<Vec<Op>> {
    let field = config.get("timezone");
    let zone = field.text_or("")?.trim().to_owned();
    if zone.is_empty() {
        return Ok(Vec::new());
    }
    if zone.split('/').any(|part| part.is_empty() || part == "..") {
        return Err(field.error("must be a name such as Europe/Paris"));
    }
    let (is_debian, place) = (facts.distro.is_debian_like(), field.place().clone());
    Ok(vec![decide("", move |machine| {
        let target = format!("{ZONES}{zone}");
        // Only a folder, such as Europe, has a `.` inside it.
        if !machine.exists(&target) || machine.exists(&format!("{target}/.")) {
            return Err(format!(
                "{place}: `timezone` is not a file under {ZONES}; check its spelling, or install tzdata"
            ));
        }
        let name = is_debian.then(|| Op::write("/etc/timezone", format!("{zone}\n"), 0o644));
        Ok(name.into_iter().chain([Op::Link { path: "/etc/localtime".into(), target }]).collect())
    })])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{system::fake::Fake, testing::plan};

    #[test]
    fn the_zone_is_linked_and_on_debian_named() {
        assert_eq!(plan(MODULE, "amazon", "timezone: UTC").lines(), ["link /etc/localtime to /usr/share/zoneinfo/UTC"]);
        assert_eq!(plan(MODULE, "debian", "timezone: Asia/Tokyo").file("/etc/timezone", None).unwrap(), "Asia/Tokyo\n");
    }

    #[test]
    fn a_zone_that_the_image_lacks_changes_nothing() {
        let machine = Fake(&[("/usr/share/zoneinfo/Asia", ""), ("/usr/share/zoneinfo/Asia/.", "")]);
        for zone in ["Mars/Olympus", "Asia", "../../../etc/passwd"] {
            assert!(machine.plan(MODULE, "debian", &format!("timezone: {zone}")).error.is_some(), "{zone}");
        }
    }
}
