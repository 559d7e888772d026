//! Manifests in and out, for the commands that need not keep a file's text.

use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, Result, bail};
use serde::de::DeserializeOwned;
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::convert;

/// Every document of a YAML or JSON file, with the items of a `List` in its place. `-` is standard input.
pub fn documents(path: &Path) -> Result<Vec<Value>> {
    let read = || -> Result<Vec<Value>> {
        // As kubectl reads them: a volume's `defaultMode: 0755` is octal.
        let options = serde_saphyr::options! { legacy_octal_numbers: true, with_snippet: false };
        Ok(serde_saphyr::from_multiple_with_options(&convert::read(path)?.1, options)?)
    };
    let all = read().with_context(|| path.display().to_string())?;
    let items = |mut document: Value| match document.get_mut("items").map(Value::take) {
        Some(Value::Array(items)) => items,
        _ => vec![document],
    };
    Ok(all.into_iter().flat_map(items).filter(|document| !document.is_null()).collect())
}

/// The one document of a file.
pub fn document(path: &Path) -> Result<Value> {
    match <[Value; 1]>::try_from(documents(path)?) {
        Ok([document]) => Ok(document),
        Err(all) => bail!("{}: expected one document, not {}", path.display(), all.len()),
    }
}

/// Its errors name the field.
pub fn typed<T: DeserializeOwned>(mut value: Value) -> Result<T> {
    // People write `cpu: 0.5`, but a quantity is text.
    for path in ["/capabilities/hostPerDevice", "/spec/capabilities/hostPerDevice"] {
        let amounts = value.pointer_mut(path).and_then(Value::as_object_mut);
        for (_, amount) in amounts.into_iter().flatten().filter(|(_, own)| own.is_number()) {
            *amount = amount.to_string().into();
        }
    }
    Ok(serde_path_to_error::deserialize(value)?)
}

pub fn yaml(objects: &[Value]) -> Result<String> {
    let all: Result<Vec<_>, _> = objects.iter().map(serde_saphyr::to_string).collect();
    Ok(all?.join("---\n"))
}

pub fn print(text: &str) -> Result<()> {
    Ok(io::stdout().write_all(text.as_bytes())?)
}

pub fn warn(text: &str) {
    convert::tell(&format!("warning: {text}"));
}

/// The first bytes of a text's SHA-256, in hex.
pub fn digest(text: &str, bytes: usize) -> String {
    Sha256::digest(text).iter().take(bytes).map(|byte| format!("{byte:02x}")).collect()
}

/// The string at a JSON pointer, or `""`.
pub fn text<'a>(value: &'a Value, path: &str) -> &'a str {
    value.pointer(path).and_then(Value::as_str).unwrap_or_default()
}

/// The items of the list at a JSON pointer.
pub fn items<'a>(value: &'a Value, path: &str) -> &'a [Value] {
    value.pointer(path).and_then(Value::as_array).map_or(&[], Vec::as_slice)
}

/// The field at the end of `keys`, which is made, as null, if it is missing.
pub fn field<'a>(mut value: &'a mut Value, keys: &[&str]) -> Result<&'a mut Value> {
    for key in keys {
        if value.is_null() {
            *value = Value::Object(Default::default());
        }
        let map = value.as_object_mut().with_context(|| format!("expected a map around {key}"))?;
        value = map.entry(*key).or_insert(Value::Null);
    }
    Ok(value)
}

/// Like [`field`], for a list.
pub fn list<'a>(value: &'a mut Value, keys: &[&str]) -> Result<&'a mut Vec<Value>> {
    let value = field(value, keys)?;
    if value.is_null() {
        *value = Value::Array(Vec::new());
    }
    value.as_array_mut().with_context(|| format!("{} must be a list", keys.join(".")))
}
