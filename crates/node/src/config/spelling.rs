//! Finding a setting by its name as people write it, and recognising misspelt names.

use super::IsWanted;
use super::spec::OptionSpec;
use super::table::options;

/// A name in a file that is at least this similar to a setting's, out of 1, gets that setting as a suggestion.
const SUGGESTION_SIMILARITY: f64 = 0.5;
/// A variable that is at least this similar to one of ours is refused as a misspelling.
const MISSPELLING_SIMILARITY: f64 = 0.75;

/// The options that a file or a variable can set.
pub(super) fn settings() -> impl Iterator<Item = &'static OptionSpec> {
    options().iter().filter(|option| option.setting.is_some())
}

/// Finds a setting. Letter case does not matter, and `_` may stand for `-`.
pub(super) fn find_setting(name: &str) -> Result<&'static OptionSpec, String> {
    let normalised = normalise(name);
    if let Some(option) = settings().find(|option| option.name == normalised) {
        return Ok(option);
    }
    let suggestion = most_similar(&normalised, SUGGESTION_SIMILARITY)
        .map(|option| format!("did you mean {}? ", option.name))
        .unwrap_or_default();
    let names = Vec::from_iter(settings().map(|option| option.name)).join(", ");
    let shown = &name[..name.floor_char_boundary(80)];
    Err(format!("there is no setting {shown:?}; {suggestion}expected one of {names}"))
}

/// Like [`find_setting`], also for the options of a node that only a program can set.
pub(super) fn find_node_option(name: &str) -> Result<&'static OptionSpec, String> {
    let normalised = normalise(name);
    let option = options().iter().find(|option| option.name == normalised);
    option.map_or_else(|| find_setting(name), Ok)
}

/// Whether two names set the same option, as `beacon` and `no-beacon` do.
pub(super) fn is_same_option(one: &str, other: &str) -> bool {
    one.trim_start_matches("no-") == other.trim_start_matches("no-")
}

pub(super) fn variable_of(option: &OptionSpec) -> String {
    format!("FANWIRE_{}", option.name.to_ascii_uppercase().replace('-', "_"))
}

/// Returns advice if a variable is none of ours, but was probably meant to set a wanted option.
pub(super) fn mistake_in_variable(variable: &str, is_wanted: IsWanted<'_>) -> Option<String> {
    let name = normalise(variable);
    let name = name.strip_prefix("fanwire-")?;
    if !variable.starts_with("FANWIRE_") && !names_a_key(name) && name != "config" {
        return None;
    }
    if has_flag_but_no_setting(name) {
        // Whoever sets a CURVE key expects encryption, which only the cluster's key gives a node.
        let matters = is_wanted(if names_a_key(name) { "key-file" } else { name });
        return matters.then(|| format!("that option is set only as --{name}, or in code"));
    }
    let meant = if similarity(without_file_suffix(name), "config") >= MISSPELLING_SIMILARITY {
        "FANWIRE_CONFIG".into()
    } else {
        variable_of(setting_meant_by(name).filter(|option| is_wanted(option.name))?)
    };
    (meant != variable).then(|| format!("did you mean {meant}?"))
}

/// Whether this is the name of such an option in code too. A flag such as `--no-batching` is not.
fn has_flag_but_no_setting(name: &str) -> bool {
    let option = options().iter().find(|option| option.name == name && option.keyword.is_some());
    option.is_some_and(|option| option.flag.is_some() && option.setting.is_none())
}

/// Returns the setting that a variable was meant for, given its name without the prefix. There may be none: the
/// variable may be the program's own, or one that Kubernetes makes for a service called `fanwire-broker`.
fn setting_meant_by(name: &str) -> Option<&'static OptionSpec> {
    let name = name.trim();
    let name = name.strip_prefix("multicast-").unwrap_or(name);
    // Any name for a key counts, because a key that is overlooked would leave the node open.
    let first_words = format!("{}-", if names_a_key(name) { "key" } else { name });
    most_similar(name, MISSPELLING_SIMILARITY)
        .or_else(|| settings().find(|option| option.name.starts_with(&first_words)))
}

/// Returns the setting that is most similar to `name`, if its similarity is `at_least` so high.
fn most_similar(name: &str, at_least: f64) -> Option<&'static OptionSpec> {
    if name.len() >= 64 {
        return None;
    }
    settings()
        .map(|option| (option, similarity(option.name, name)))
        .filter(|&(_, similarity)| similarity >= at_least)
        .max_by(|(_, one), (_, other)| one.total_cmp(other))
        .map(|(option, _)| option)
}

fn similarity(one: &str, other: &str) -> f64 {
    strsim::normalized_damerau_levenshtein(one, other)
}

fn normalise(name: &str) -> String {
    name.trim().to_ascii_lowercase().replace('_', "-")
}

fn without_file_suffix(name: &str) -> &str {
    let stem = name.strip_suffix("file").or(name.strip_suffix("path"));
    stem.map_or(name, |stem| stem.trim_end_matches('-'))
}

/// Whether this is a name such as `key`, `key-path` or `cluster-key-file`.
fn names_a_key(name: &str) -> bool {
    matches!(without_file_suffix(name).rsplit('-').next(), Some("key" | "keys"))
}
