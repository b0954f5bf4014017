//! Makes a test of each example in the README and the manual.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

fn main() -> io::Result<()> {
    let (readme, docs) = ("../../README.md", "../../docs");
    println!("cargo::rerun-if-changed={readme}\ncargo::rerun-if-changed={docs}");
    let mut pages = vec![PathBuf::from(readme)];
    for entry in fs::read_dir(docs)? {
        let path = entry?.path();
        if path.extension() == Some("md".as_ref()) {
            pages.push(path);
        }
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

/// The line number, the language and the text of each fenced block.
fn blocks(page: &str) -> Vec<(usize, &str, String)> {
    let mut lines = (1..).zip(page.lines());
    let mut blocks = Vec::new();
    while let Some((number, line)) = lines.next() {
        if let Some(language) = line.strip_prefix("```") {
            let code = lines.by_ref().map(|(_, line)| line).take_while(|&line| line != "```");
            blocks.push((number, language, code.flat_map(|line| [line, "\n"]).collect()));
        }
    }
    blocks
}

/// The body of the test for a block, unless blocks in that language are not run here.
fn body(language: &str, code: &str) -> Option<String> {
    Some(match language {
        "rust" if code.contains("fn main()") => format!("{code}\nrun::rust(main);"),
        "rust" => format!("run::rust(|| {{\n{code}\nOk(())\n}});"),
        "sh" if code.contains("# prints ") => format!("run::script({code:?});"),
        "sh" => format!("run::commands({code:?});"),
        "toml" => format!("run::settings({code:?});"),
        "ini" => format!("run::service({code:?});"),
        // The tests of the bindings run the Python and C blocks. A bash block takes minutes: it installs
        // Fanwire, as scripts/release does, or runs the benchmark, the soak or this test suite.
        "python" | "c" | "bash" => return None,
        "json" | "text" => return None,
        _ => panic!("no test runs an example in {language:?}:\n{code}"),
    })
}
