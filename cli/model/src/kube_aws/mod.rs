use crate::{diagnostic::Diagnostic, read::tree::Node};
pub fn recognises(_: &Node) -> bool {
    false
}
pub fn convert(_: &str, n: &Node, _: &[String], _: &mut Vec<Diagnostic>) -> Node {
    n.clone()
}
