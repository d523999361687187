//! JSON for standard output, which may well be a terminal.

use serde::Serialize;
use serde_json::Value;

/// Indented, with absent values omitted rather than `null`.
pub fn to_json(report: &impl Serialize) -> Result<String, serde_json::Error> {
    let mut value = serde_json::to_value(report)?;
    drop_nulls(&mut value);
    let mut json = String::new();
    for character in format!("{value:#}\n").chars() {
        match character {
            // JSON allows these controls unescaped, and some terminals obey them.
            '\u{7f}'..='\u{9f}' => json += &format!("\\u{:04x}", character as u32),
            plain => json.push(plain),
        }
    }
    Ok(json)
}

fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(members) => {
            members.retain(|_, member| !member.is_null());
            members.values_mut().for_each(drop_nulls);
        }
        Value::Array(elements) => elements.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn nulls_are_omitted_and_controls_survive_only_as_escapes() {
        let text = to_json(&json!([{"absent": null, "title": "\u{1b}\u{9b}é"}])).unwrap();
        assert!(text.contains(r#""\u001b\u009bé""#), "{text}");
        let parsed: Value = text.parse().unwrap();
        assert_eq!(parsed, json!([{"title": "\u{1b}\u{9b}é"}]));
    }
}
