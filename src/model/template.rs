//! Filling a task's values into its arguments and the paths of its output. A value is never searched for more marks.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use super::{Params, TaskId};

/// What stands for the index or the line, unless the submitter chose something else.
pub const PLACEHOLDER: &str = "{}";

/// Marks such as `{lr}`, each with its value for one task.
pub struct Substitutions(Vec<(String, String)>);

impl Substitutions {
    /// `item` is the index or the line, for a job that has them.
    pub fn new(placeholder: Option<&str>, item: Option<&str>, params: &Params) -> Self {
        let named = params.iter().map(|(name, value)| (format!("{{{name}}}"), value.clone()));
        let placeholder = placeholder.filter(|text| !text.is_empty()).unwrap_or(PLACEHOLDER);
        Self(named.chain(item.map(|item| (placeholder.into(), item.into()))).collect())
    }

    pub fn fill(&self, template: &OsStr) -> OsString {
        if self.0.is_empty() {
            return template.into();
        }
        let (mut rest, mut filled) = (template.as_bytes(), Vec::new());
        while let Some(&byte) = rest.first() {
            match self.0.iter().find(|(mark, _)| rest.starts_with(mark.as_bytes())) {
                Some((mark, value)) => {
                    filled.extend(value.as_bytes());
                    rest = &rest[mark.len()..];
                }
                None => {
                    filled.push(byte);
                    rest = &rest[1..];
                }
            }
        }
        OsString::from_vec(filled)
    }

    /// Also fills in `{job}` and `{index}`. No value can add a folder to the path or lead out of one.
    pub fn fill_path(&self, template: &OsStr, task: TaskId) -> OsString {
        let ids = [("{job}".into(), task.job.to_string()), ("{index}".into(), task.index.to_string())];
        let values = self.0.iter().map(|(mark, value)| (mark.clone(), file_name(value)));
        Self(ids.into_iter().chain(values).collect()).fill(template)
    }
}

/// `value`, as a part of one file's name.
pub fn file_name(value: &str) -> String {
    if value.bytes().all(|byte| byte == b'.') { "_".repeat(value.len().max(1)) } else { value.replace('/', "_") }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::JobId;
    use proptest::prelude::*;
    use std::path::{Component, Path};

    #[test]
    fn only_known_marks_are_filled_and_only_once() {
        let params = [("a".into(), "{b}@".into()), ("b".into(), "2".into())].into();
        let filled = Substitutions::new(Some("@"), Some("7"), &params).fill(r#"{a} {{b}} {} {c} {"k":@}"#.as_ref());
        assert_eq!(filled, r#"{b}@ {2} {} {c} {"k":7}"#);
    }

    proptest! {
        #![proptest_config(crate::model::seeded())]
        #[test]
        fn no_values_lead_a_path_out_of_its_folder(a in "[./x]{0,4}", b in "[./x]{0,4}") {
            let values = Substitutions::new(None, Some(&b), &[("a".into(), a)].into());
            let path = values.fill_path("{a}/{a}{}/.{}/{job}".as_ref(), JobId(1).task(0));
            let parts: Vec<_> = Path::new(&path).components().collect();
            prop_assert!(parts.len() == 4 && parts.iter().all(|part| matches!(part, Component::Normal(_))), "{path:?}");
        }
    }
}
