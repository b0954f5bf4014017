//! Reading settings from TOML.

use std::path::Path;

use fanwire_core::text_file;
use toml::de::{DeTable, DeValue};

use super::spec::OptionSpec;
use super::spelling::{find_setting, is_same_option};
use super::value::Kind;
use super::{IsWanted, Setting};

pub(super) fn load(path: &Path, is_wanted: IsWanted<'_>) -> Result<Vec<Setting>, String> {
    let text = text_file::read(path)
        .map_err(|error| format!("cannot read {}: {error}", path.display()))?;
    parse(&text, path, is_wanted)
}

/// An unknown name is always refused, since it may be a misspelling of a wanted one.
fn parse(text: &str, path: &Path, is_wanted: IsWanted<'_>) -> Result<Vec<Setting>, String> {
    let place = |offset: usize| {
        let line = 1 + text.as_bytes().iter().take(offset).filter(|&&byte| byte == b'\n').count();
        format!("{}, line {line}", path.display())
    };
    let table = DeTable::parse(text).map_err(|error| {
        let start = error.span().map_or(0, |span| span.start);
        let hint = hint(text.get(start..).and_then(|rest| rest.lines().next()).unwrap_or_default());
        format!("{}: {}; {hint}", place(start), error.message().trim_end())
    })?;
    let mut entries: Vec<_> = table.get_ref().iter().collect();
    entries.sort_by_key(|(name, _)| name.span().start);
    let mut settings = Vec::<Setting>::new();
    for (name, value) in entries {
        let at = place(name.span().start);
        let option = find_setting(name.get_ref()).map_err(|problem| match value.get_ref() {
            DeValue::Table(_) => format!(
                "{at}: the file has no sections; expected only lines such as cluster = \"fleet\""
            ),
            _ => format!("{at}: {problem}"),
        })?;
        if !is_wanted(option.name) {
            continue;
        }
        if settings.iter().any(|setting| is_same_option(option.name, setting.name())) {
            return Err(format!("{at}: {} is set twice", option.name));
        }
        let values = match value.get_ref() {
            DeValue::Array(list) if option.is_repeatable => list.iter().collect(),
            _ => vec![value],
        };
        for value in values {
            let at = format!("{}: {}", place(value.span().start), option.name);
            let Some(text) = as_text(value.get_ref(), option, path) else {
                let example = option.setting.as_ref().map_or("", |setting| setting.example);
                return Err(format!("{at}: expected a value as in {} = {example}", option.name));
            };
            settings.push(Setting::new(option, text, at)?);
        }
    }
    Ok(settings)
}

/// Text pasted from a page or a word processor has characters that only look right.
fn hint(rest_of_line: &str) -> &'static str {
    if rest_of_line.contains(['“', '”', '‘', '’']) {
        "it has curly quotes, where \" is needed"
    } else if rest_of_line.contains(|c: char| c.is_whitespace() && !c.is_ascii()) {
        "it has a no-break space, where a plain one is needed"
    } else {
        "text needs quotes, and a line is written as in cluster = \"fleet\""
    }
}

/// Returns the value as a variable would hold it, or `None` if the option takes no value of this TOML type.
/// A path is relative to the folder of the `file`.
fn as_text(value: &DeValue<'_>, option: &OptionSpec, file: &Path) -> Option<String> {
    match (value, option.kind) {
        (DeValue::String(text), Kind::Path | Kind::Login) => {
            file.parent()?.join(text.trim()).to_str().map(String::from)
        }
        (DeValue::String(text), _) => Some(text.trim().into()),
        (DeValue::Integer(number), Kind::Number { .. } | Kind::Count | Kind::Size) => {
            i64::from_str_radix(number.as_str(), number.radix())
                .ok()
                .map(|number| number.to_string())
        }
        (DeValue::Boolean(on), Kind::Switch) => Some(on.to_string()),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<Vec<String>, String> {
        let settings = parse(text, Path::new("etc/node.toml"), &|_| true)?;
        Ok(settings.iter().map(|setting| format!("{}={}", setting.name(), setting.text)).collect())
    }

    #[test]
    fn a_file_is_read_as_people_write_it() {
        let text = "# ours\r\n  Cluster = \" fleet \"\r\nseed = [\"a:1\", \"b:2\"]\r\nNO_BEACON = true\r\nqueue_bytes = 1_024\r\n";
        assert_eq!(
            read(text).unwrap(),
            ["cluster=fleet", "seed=a:1", "seed=b:2", "no-beacon=true", "queue-bytes=1024"]
        );
        assert_eq!(read("beacon = false").unwrap(), ["no-beacon=true"]);
    }

    #[test]
    fn a_mistake_names_the_file_the_line_and_what_was_expected() {
        for (text, line, expected) in [
            ("\nclustre = \"x\"", 2, "did you mean cluster?"),
            ("zzz = 1", 1, "expected one of cluster, name"),
            ("cluster = fleet", 1, "as in cluster = \"fleet\""),
            ("cluster = “fleet”", 1, "curly quotes"),
            ("cluster\u{a0}= \"fleet\"", 1, "no-break space"),
            ("\ncluster = \"fleet\"\u{a0}", 2, "no-break space"),
            ("cluster = 7", 1, "expected a value as in cluster = \"fleet\""),
            ("seed = [\n\"a:1\",\n\"b\"]", 3, "HOST:PORT"),
            ("\n\nhops = 256", 3, "from 1 to 255"),
            ("linger = \"5\"", 1, "duration with its unit"),
            ("no-beacon = \"maybe\"", 1, "true or false"),
            ("key-file = \"missing.key\"", 1, "etc/missing.key"),
            ("name = \"a\"\nNAME = \"b\"", 2, "set twice"),
            ("beacon = true\nno-beacon = true", 2, "set twice"),
            ("no-beacon = true\nbeacon = true", 2, "set twice"),
            ("[node]\ncluster = \"x\"", 1, "no sections"),
        ] {
            let error = read(text).unwrap_err();
            assert!(
                error.starts_with(&format!("etc/node.toml, line {line}: "))
                    && error.contains(expected),
                "{error}"
            );
        }
    }
}
