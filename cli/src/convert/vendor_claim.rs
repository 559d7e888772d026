//! Rewrites a ResourceClaim or its template from a vendor's DRA driver to Polydra.

use std::sync::LazyLock;

use polydra_api::classes::Check;
use polydra_families::conversion::{self, DraClass};
use polydra_model::DRIVER;
use regex::Regex;

use crate::yaml::{Diagnostic, Notes, Value};

/// One comparison, such as `device.attributes['DOMAIN'].NAME == 'VALUE'`.
static COMPARISON: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let text = r#"['"]([^'"\\]*)['"]"#;
    Regex::new(&format!(r"^\s*device\.attributes\[{text}\]\.(\w+)\s*([=!])=\s*{text}\s*$")).ok()
});

/// Converts the object's requests if it is a claim or a template. `class` replaces the vendor's.
pub fn convert(object: &mut Value, kind: &str, class: Option<&str>, notes: &mut Notes) {
    let path: &[&str] = match kind {
        "ResourceClaim" => &["spec", "devices"],
        "ResourceClaimTemplate" => &["spec", "spec", "devices"],
        _ => return,
    };
    let offset = object.get("kind").and_then(|kind| kind.offset);
    let Some(devices) = path.iter().try_fold(object, |value, key| value.get_mut(key)) else {
        return;
    };
    match convert_devices(devices, class) {
        Ok(false) => {}
        Ok(true) => {
            let text = format!("a {kind} cannot be changed, so delete it before you apply this");
            notes.warnings.push(Diagnostic::at(offset, text));
        }
        Err(error) => notes.errors.push(error),
    }
}

fn items_mut<'a>(value: &'a mut Value, key: &str) -> impl Iterator<Item = &'a mut Value> + use<'a> {
    value.get_mut(key).and_then(Value::items_mut).into_iter().flatten()
}

/// Returns whether any request was for a vendor's driver.
fn convert_devices(devices: &mut Value, class: Option<&str>) -> Result<bool, Diagnostic> {
    let mut converted = Vec::new();
    for request in items_mut(devices, "requests") {
        for alternative in items_mut(request, "firstAvailable") {
            converted.extend(convert_request(alternative, class)?);
        }
        request.get_mut("exactly").map_or(Ok(()), |exactly| {
            convert_request(exactly, class).map(|rule| converted.extend(rule))
        })?;
        // Before v1beta2 a request has these fields itself.
        converted.extend(convert_request(request, class)?);
    }
    for config in devices.items_of("config") {
        let driver = config.text_at(&["opaque", "driver"]);
        if let Some(rule) = converted.iter().find(|rule| Some(rule.driver) == driver) {
            let text = format!(
                "only {} reads this config; Polydra's node config sets up sharing and partitions",
                rule.driver
            );
            return Err(Diagnostic::at(config.offset, text));
        }
    }
    for constraint in items_mut(devices, "constraints") {
        for (_, attribute) in constraint.entries_mut().into_iter().flatten() {
            convert_attribute(attribute, &converted)?;
        }
    }
    Ok(!converted.is_empty())
}

/// Renames the attribute of a constraint, if it is one of a converted driver's.
fn convert_attribute(attribute: &mut Value, converted: &[DraClass]) -> Result<(), Diagnostic> {
    let Some((domain, name)) = attribute.text().and_then(|text| text.split_once('/')) else {
        return Ok(());
    };
    let rules = || converted.iter().filter(|rule| rule.driver == domain);
    match rules().flat_map(|rule| rule.matching).find(|(theirs, _)| *theirs == name) {
        Some((_, ours)) => attribute.set(&[], &*format!("{DRIVER}/{ours}")),
        None if rules().next().is_none() => Ok(()),
        None => {
            let text = format!("none of Polydra's attributes says the same as {domain}/{name}");
            Err(Diagnostic::at(attribute.offset, text))
        }
    }
}

/// Converts the fields of one request or alternative, and returns the rule if one applied.
fn convert_request(
    request: &mut Value,
    class: Option<&str>,
) -> Result<Option<DraClass>, Diagnostic> {
    let Some(named) = request.get("deviceClassName") else { return Ok(None) };
    let (name, offset) = (named.text().unwrap_or_default().to_owned(), named.offset);
    let refusal = |offset, reason: &str| Diagnostic::at(offset, format!("{name}: {reason}"));
    let Some(rule) = conversion::dra_class(&name) else { return Ok(None) };
    let rule = rule.map_err(|reason| refusal(offset, reason))?;
    if let Some(capacity) = request.get("capacity") {
        return Err(refusal(capacity.offset, "its capacities are not Polydra's"));
    }
    request.set(&["deviceClassName"], class.unwrap_or(rule.class))?;
    for selector in items_mut(request, "selectors") {
        let expression = selector.make(&["cel", "expression"])?;
        let cel = translate(expression.text().unwrap_or_default(), &rule).ok_or_else(|| {
            let reason = "no selector on Polydra's attributes is known to say exactly this; \
                          write the claim yourself";
            refusal(expression.offset, reason)
        })?;
        expression.set(&[], &*cel)?;
    }
    // The vendor's driver gives a claim its devices for itself, unless a config says otherwise.
    let cel = format!("{} && {}", rule.devices.cel(), Check::Flag("shared", false).cel());
    let selector = Value::map([("cel", Value::map([("expression", cel.as_str().into())]))]);
    request.push(&["selectors"], selector)?;
    Ok(Some(rule))
}

/// The same condition on Polydra's attributes, if it is comparisons joined by `&&` and `||`.
fn translate(cel: &str, rule: &DraClass) -> Option<String> {
    let comparison = |text: &str| {
        let (_, [domain, name, operator, value]) = COMPARISON.as_ref()?.captures(text)?.extract();
        let ours = (rule.attribute)(name, value).filter(|_| domain == rule.driver)?;
        Some(if operator == "!" { format!("!({ours})") } else { ours })
    };
    // Each translation has no operator weaker than `&&`, so none needs brackets.
    let all = |text: &str| {
        Some(text.split("&&").map(comparison).collect::<Option<Vec<_>>>()?.join(" && "))
    };
    Some(cel.split("||").map(all).collect::<Option<Vec<_>>>()?.join(" || "))
}
