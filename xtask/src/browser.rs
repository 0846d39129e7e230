//! `cargo xtask browser`: writes reports and opens them in Chromium (`$CHROMIUM`, or `chromium`).
//!
//! Pages and screenshots stay in `target/browser`. With `--readme`, the demo's becomes `docs/report.png`.

mod dump;

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Instant;

use crate::{Result, shell};

const MAX_PAGE_BYTES: u64 = 10_000_000;

pub fn run(args: &[String]) -> Result {
    let folder = shell::target()?.join("browser");
    if folder.exists() {
        fs::remove_dir_all(&folder)?;
    }
    dump::write(&folder.join("good"), 65_000, None)?;
    dump::write(&folder.join("bad"), 65_000, Some(0.5))?;
    dump::write(&folder.join("nan"), 60, Some(f32::NAN))?;
    let pages = Pages { folder };
    let compared = ["graph", "growth", "tensors", "causes"];
    pages.look("large", "bad good", "The runs part at task 0x15", &compared)?;
    let page = pages.look("nan", "nan", "1 finding: nan-origin: task 0x15", &["graph", "tensors"])?;
    if !page.contains("&lt;script&gt;alert(2)") {
        return Err("nan.html does not show the kernel's name".into());
    }
    pages.argtape("demo", 0)?;
    pages.look("demo", "argtape-demo/bug.tape argtape-demo/good.tape", "The runs part at task", &compared)?;
    if args.iter().any(|arg| arg == "--readme") {
        fs::copy(pages.folder.join("demo.png"), shell::root().join("docs/report.png"))?;
    }
    Ok(())
}

struct Pages {
    folder: PathBuf,
}

impl Pages {
    fn argtape(&self, args: &str, code: i32) -> Result {
        let mut command = shell::cargo(&format!("run -q -p argtape -- {args}"));
        let status = command.current_dir(&self.folder).stdout(Stdio::null()).status()?;
        if status.code() == Some(code) {
            Ok(())
        } else {
            Err(format!("argtape {args}: {status}, not {code}").into())
        }
    }

    /// A browser that can reach nothing but files.
    fn chromium(&self, page: &Path) -> Command {
        let program = std::env::var_os("CHROMIUM").unwrap_or("chromium".into());
        let mut command = shell::command(
            program,
            "--headless --disable-gpu --hide-scrollbars --window-size=1150,1000 --no-first-run \
             --no-proxy-server --disable-background-networking --disable-component-update --log-level=3",
        );
        // Its sandbox does not start as root, which is how CI containers run.
        if fs::metadata("/proc/self").is_ok_and(|own| own.uid() == 0) {
            command.arg("--no-sandbox");
        }
        command.arg("--host-resolver-rules=MAP * ~NOTFOUND");
        command.arg(format!("--user-data-dir={}", self.folder.join("profile").display())).arg(page);
        command
    }

    /// Reports on `captures`, and returns the page as the browser parsed it.
    fn look(&self, name: &str, captures: &str, verdict: &str, sections: &[&str]) -> Result<String> {
        self.argtape(&format!("report {captures} -o {name}.html"), 1)?;
        let page = self.folder.join(format!("{name}.html"));
        let picture = self.folder.join(format!("{name}.png"));
        let dom = shell::output(self.chromium(&page).arg("--dump-dom"))?;
        let start = Instant::now();
        shell::output(self.chromium(&page).arg(format!("--screenshot={}", picture.display())))?;
        let seconds = start.elapsed().as_secs_f64();
        let bytes = fs::metadata(&page)?.len();

        let first_heading =
            dom.split_once("<h1 id=\"verdict\">").filter(|(before, _)| !before.contains("<section"));
        let checks = [
            (bytes < MAX_PAGE_BYTES, "is 10 MB or more"),
            (
                first_heading.is_some_and(|(_, rest)| rest.starts_with(verdict)),
                "does not lead with the verdict",
            ),
            (sections.iter().all(|id| dom.contains(&format!("<section id=\"{id}\">"))), "lacks a section"),
            (!dom.contains("<script") && !dom.contains("<img"), "turned a name into markup"),
            (fs::metadata(&picture)?.len() > 20_000, "is drawn blank"),
        ];
        if let Some((_, fault)) = checks.iter().find(|(holds, _)| !holds) {
            return Err(format!("{} {fault}", page.display()).into());
        }
        println!("{}: {bytes} bytes, drawn in {seconds:.1} s with the browser's start", picture.display());
        Ok(dom)
    }
}
