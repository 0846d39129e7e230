//! Keys and names, and what a mistyped one may have meant.

/// How much of a word is compared with the known ones, or repeated in a message.
const MAX_CHARS: usize = 64;
/// How many names a suggestion lists.
const MAX_LISTED: usize = 24;

/// A key in lower case, with `_` for `-` and no space around it.
pub fn folded(word: &str) -> String {
    word.trim().to_ascii_lowercase().replace('-', "_")
}

/// The start of a word that may be of any length.
pub(crate) fn shortened(word: &str) -> &str {
    &word[..word.floor_char_boundary(MAX_CHARS)]
}

/// The known name that `given` is most likely a misspelling of, if any is near.
pub fn nearest<'a>(given: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let given = folded(shortened(given));
    let distance_if_near = |name: &'a str| {
        let known = folded(shortened(name));
        let distance = strsim::osa_distance(&given, &known);
        (distance <= known.chars().count().div_ceil(3)).then_some((distance, name))
    };
    let (_, name) = known.into_iter().filter_map(distance_if_near).min_by_key(|&(distance, _)| distance)?;
    Some(name)
}

/// A clause that names the one of `known` that `given` is most likely a typing error for, or else lists them.
pub fn suggestion<'a>(given: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let names: Vec<&str> = known.into_iter().filter(|name| !name.is_empty()).collect();
    if let Some(name) = nearest(given, names.iter().copied()) {
        return format!("did you mean {name:?}?");
    }
    let listed: Vec<String> =
        names.iter().take(MAX_LISTED).map(|name| name.escape_debug().to_string()).collect();
    match names.len() - listed.len() {
        _ if names.is_empty() => "nothing of that kind has a name".into(),
        0 => format!("expected one of {}", listed.join(", ")),
        more => format!("expected one of {} and {more} more", listed.join(", ")),
    }
}

#[test]
fn a_typing_error_gets_its_word_and_anything_else_the_list() {
    let said = |given| suggestion(given, ["slot", "", "min_bytes", "task"]);
    for given in ["slto", "lot", "slots", "slat", " SLOT"] {
        assert_eq!(said(given), "did you mean \"slot\"?");
    }
    assert_eq!(said("Mn-Bytse"), "did you mean \"min_bytes\"?");
    for given in ["remarks", "", &"é".repeat(1000)] {
        assert_eq!(said(given), "expected one of slot, min_bytes, task");
    }
    assert!(suggestion("x", ["\x1b[2J"; 30]).ends_with(r"\u{1b}[2J and 6 more"));
}
