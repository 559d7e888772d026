//! Reads the files that users name, and writes to standard output.
//!
//! Manifests are read as plain JSON values here. The commands that must keep a file's comments and
//! layout take only the text from this module.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use polydra_model::text;
use serde::de::DeserializeOwned;
use serde_json::Value;

/// The file name that stands for standard input, or for standard output.
pub const STANDARD_STREAM: &str = "-";
/// The most documents that one file may have.
pub const MAX_DOCUMENTS: usize = 10_000;
const MAX_MIB: u64 = 16;

/// What a message calls the file.
pub fn name(path: &Path) -> String {
    if path == STANDARD_STREAM { "<stdin>".into() } else { path.display().to_string() }
}

/// The text of a file in UTF-8 or UTF-16, without its byte order mark.
pub fn read_text(path: &Path) -> Result<String> {
    let source: Box<dyn Read> =
        if path == STANDARD_STREAM { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    let (mut bytes, most) = (Vec::new(), MAX_MIB << 20);
    let length = source.take(most + 1).read_to_end(&mut bytes)?;
    ensure!(length as u64 <= most, "it is larger than {MAX_MIB} MiB");
    Ok(text::decode(&bytes)?)
}

/// Every document of a YAML or JSON file. A `List` is replaced by its items.
pub fn documents(path: &Path) -> Result<Vec<Value>> {
    let read = || -> Result<Vec<Value>> {
        // kubectl reads a volume's `defaultMode: 0755` as octal.
        let options = serde_saphyr::options! {
            legacy_octal_numbers: true,
            with_snippet: false,
            budget: serde_saphyr::budget! { max_documents: MAX_DOCUMENTS },
        };
        let text = read_text(path)?;
        serde_saphyr::from_multiple_with_options(&text, options)
            .map_err(|error| anyhow!("{error}{}", text::no_break_space_hint(&text)))
    };
    let documents = read().with_context(|| path.display().to_string())?;
    let objects = |mut document: Value| match document.get_mut("items").map(Value::take) {
        Some(Value::Array(items)) => items,
        _ => vec![document],
    };
    Ok(documents.into_iter().flat_map(objects).filter(|object| !object.is_null()).collect())
}

/// The document of a file that must have exactly one.
pub fn document(path: &Path) -> Result<Value> {
    match <[Value; 1]>::try_from(documents(path)?) {
        Ok([document]) => Ok(document),
        Err(all) => bail!("{}: expected one document, not {}", path.display(), all.len()),
    }
}

/// Reads a class or a request from its document. An error names the field.
pub fn typed<T: DeserializeOwned>(mut document: Value) -> Result<T> {
    // People write `cpu: 0.5`, but a quantity is a string.
    for path in ["/capabilities/hostPerDevice", "/spec/capabilities/hostPerDevice"] {
        let amounts = document.pointer_mut(path).and_then(Value::as_object_mut);
        for (_, amount) in amounts.into_iter().flatten().filter(|(_, amount)| amount.is_number()) {
            *amount = amount.to_string().into();
        }
    }
    Ok(serde_path_to_error::deserialize(document)?)
}

/// The objects as one stream of YAML documents.
pub fn yaml(objects: &[Value]) -> Result<String> {
    let documents: Result<Vec<_>, _> = objects.iter().map(serde_saphyr::to_string).collect();
    Ok(documents?.join("---\n"))
}

/// Writes to standard output. Unlike `print!`, it returns an error if the reader has gone.
pub fn print(text: &str) -> Result<()> {
    let mut stdout = io::stdout();
    stdout.write_all(text.as_bytes())?;
    Ok(stdout.flush()?)
}
