//! Makes a test of each example in the README and the manual.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

fn main() -> io::Result<()> {
    let (readme, docs) = ("../../README.md", "../../docs");
    println!("cargo::rerun-if-changed={readme}\ncargo::rerun-if-changed={docs}");
    let mut pages = vec![PathBuf::from(readme)];
    for entry in fs::read_dir(docs)? {
        pages.extend(Some(entry?.path()).filter(|path| path.extension() == Some("md".as_ref())));
    }
    pages.sort();
    let mut tests = String::new();
    for page in pages {
        let name = page.file_stem().unwrap_or_default().to_string_lossy();
        let name = name.to_lowercase().replace('-', "_");
        for (line, language, code) in blocks(&fs::read_to_string(&page)?) {
            if let Some(body) = body(language, &code) {
                let _ = writeln!(tests, "#[test]\nfn {name}_line_{line}() {{\n{body}\n}}");
            }
        }
    }
    fs::write(Path::new(&env::var_os("OUT_DIR").unwrap_or_default()).join("examples.rs"), tests)
}

/// Each fenced block's line, language and text.
fn blocks(page: &str) -> Vec<(usize, &str, String)> {
    let (mut lines, mut blocks) = ((1..).zip(page.lines()), Vec::new());
    while let Some((number, line)) = lines.next() {
        if let Some(language) = line.strip_prefix("```") {
            let code = lines.by_ref().map(|(_, line)| line).take_while(|&line| line != "```");
            blocks.push((number, language, code.flat_map(|line| [line, "\n"]).collect()));
        }
    }
    blocks
}

fn body(language: &str, code: &str) -> Option<String> {
    Some(match language {
        "rust" if code.contains("fn main()") => format!("{code}\nsite::rust(main);"),
        "rust" => format!("site::rust(|| {{\n{code}\nOk(())\n}});"),
        "sh" if code.contains("# prints ") => format!("site::script({code:?});"),
        "sh" => format!("site::commands({code:?});"),
        "toml" => format!("site::settings({code:?});"),
        "ini" => format!("site::service({code:?});"),
        // bindings/python/tests runs the first. The second builds for minutes: it installs, as scripts/release
        // does, or it is the benchmark, the soak or this very suite.
        "python" | "bash" => return None,
        "json" | "text" => return None,
        _ => panic!("no test runs an example in {language:?}:\n{code}"),
    })
}
