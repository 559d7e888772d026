//! The file that `polydra capture` writes. docs/capture.md describes it.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use polydra_model::Labels;
use polydra_model::host::Answer;
use serde::{Serialize, Serializer};
use serde_json::Value;

/// Raise this when a simulator that knows only the previous version would build a wrong host.
const VERSION: u32 = 1;

pub struct Capture {
    /// The flags that discovery ran with, by their long names.
    pub flags: BTreeMap<String, String>,
    pub labels: Labels,
    /// The text of the node config, if there was one.
    pub config: Option<String>,
    /// Each file, directory, link and device node, by its path on the host.
    pub files: BTreeMap<String, Entry>,
    /// What discovery learned from anything but a file.
    pub answers: Vec<Answer>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Entry {
    #[serde(flatten)]
    pub kind: Kind,
    #[serde(flatten)]
    pub content: Option<Content>,
    /// The error with which opening or reading it failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub errno: Option<i32>,
    /// Whether a call on it had not returned when discovery ended.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub hangs: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "type", rename_all = "lowercase")]
pub enum Kind {
    Dir,
    File,
    Link { target: String },
    Node { major: u32, minor: u32 },
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Content {
    Text(String),
    #[serde(rename = "base64", serialize_with = "base64")]
    Binary(Vec<u8>),
}

fn base64<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&BASE64_STANDARD.encode(bytes))
}

impl From<Kind> for Entry {
    fn from(kind: Kind) -> Self {
        Self { kind, content: None, errno: None, hangs: false }
    }
}

/// The name under which [`Capture::visit`] shows a path or a link's target.
pub const PATH: &str = "path";
/// The name under which [`Capture::visit`] shows the node config.
pub const CONFIG: &str = "config";

impl Capture {
    /// Shows every text of the capture to `change`, after the name of the file, label or field
    /// that holds it.
    pub fn visit(&mut self, change: &mut dyn FnMut(&str, &mut String)) {
        for (name, value) in self.flags.iter_mut().chain(&mut self.labels) {
            change(name, value);
        }
        if let Some(config) = &mut self.config {
            change(CONFIG, config);
        }
        for (mut path, mut entry) in std::mem::take(&mut self.files) {
            if let Kind::Link { target } = &mut entry.kind {
                change(PATH, target);
            }
            match &mut entry.content {
                Some(Content::Text(text)) => change(&path, text),
                Some(Content::Binary(bytes)) => {
                    let mut text = bytes.iter().copied().map(char::from).collect();
                    change(&path, &mut text);
                    *bytes = text.chars().map(|byte| byte as u8).collect();
                }
                None => {}
            }
            change(PATH, &mut path);
            self.files.insert(path, entry);
        }
        for (source, answer) in &mut self.answers {
            visit_value(source, answer, change);
        }
    }

    /// The capture as JSON, with a line for each file and answer, so that its owner can read it
    /// before sending it.
    pub fn render(&self) -> serde_json::Result<String> {
        use serde_json::{json, to_string};
        let file = |(path, entry)| Ok(format!("    {}: {}", to_string(path)?, to_string(entry)?));
        let files: serde_json::Result<Vec<_>> = self.files.iter().map(file).collect();
        let answer = |(source, answer): &Answer| format!("    {}", json!([source, answer]));
        let answers: Vec<_> = self.answers.iter().map(answer).collect();
        let fields = [
            ("format", to_string("polydra-capture")?),
            ("version", to_string(&VERSION)?),
            ("polydra", to_string(env!("CARGO_PKG_VERSION"))?),
            ("architecture", to_string(std::env::consts::ARCH)?),
            ("flags", to_string(&self.flags)?),
            ("labels", to_string(&self.labels)?),
            ("config", to_string(&self.config)?),
            ("files", format!("{{\n{}\n  }}", files?.join(",\n"))),
            ("answers", format!("[\n{}\n  ]", answers.join(",\n"))),
        ];
        let fields = fields.map(|(name, value)| format!("  \"{name}\": {value}"));
        Ok(format!("{{\n{}\n}}\n", fields.join(",\n")))
    }
}

fn visit_value(name: &str, value: &mut Value, change: &mut dyn FnMut(&str, &mut String)) {
    match value {
        Value::String(text) => change(name, text),
        Value::Array(items) => items.iter_mut().for_each(|item| visit_value(name, item, change)),
        Value::Object(fields) => {
            fields.iter_mut().for_each(|(name, field)| visit_value(name, field, change));
        }
        Value::Null | Value::Bool(_) | Value::Number(_) => {}
    }
}
