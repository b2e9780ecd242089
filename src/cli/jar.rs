//! `jar`: builds the two Java parts from sources that the binary carries, so that no checkout is needed.

use std::io;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use clap::{Args, ValueEnum};

use super::{Outcome, out};
use crate::model::Error;

/// Some versions of Maven print this even in batch mode.
const RESET: &str = "\x1b[0m";

#[derive(Args)]
#[command(after_help = "It needs Maven (mvn) and a JDK. The jar works on any host with Java 8 or later.

Examples:
  gpudeck jar yarn-master              beside gpudeck, where manager=yarn looks for it
  gpudeck jar spark-plugin ~/jars      for spark-submit --jars")]
pub struct JarArgs {
    /// Which one
    part: Part,
    /// Where to put it; made if it is missing [default: gpudeck's own folder]
    folder: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Part {
    /// For manager=yarn
    YarnMaster,
    /// For true task addresses, requests and kills in Spark
    SparkPlugin,
}

/// The path and the text of each file of a Maven project in `jvm/`.
macro_rules! project {
    ($folder:literal, $package:literal: $($class:ident)*) => {
        &[project!($folder, ["pom.xml"]), $(project!($folder, ["src/main/java/gpudeck/", $package, "/", stringify!($class), ".java"])),*]
    };
    ($folder:literal, [$($path:expr),*]) => {
        (concat!($($path),*), include_str!(concat!("../../jvm/", $folder, "/", $($path),*)))
    };
}

impl Part {
    fn sources(self) -> &'static [(&'static str, &'static str)] {
        match self {
            Self::YarnMaster => project!("yarn-master", "yarn":
                Application Containers DesiredState Launcher Main ObservedState VirtualMemoryCheck),
            Self::SparkPlugin => project!("spark-plugin", "spark":
                Controls Daemons Driver Holdings Internals Json Plugin Query Refusal Reporter Server),
        }
    }

    fn file_name(self) -> &'static str {
        match self {
            Self::YarnMaster => "gpudeck-yarn-master.jar",
            Self::SparkPlugin => "gpudeck-spark.jar",
        }
    }

    fn unpack(self) -> io::Result<tempfile::TempDir> {
        let project = tempfile::Builder::new().prefix("gpudeck-jar-").tempdir()?;
        for (name, text) in self.sources() {
            let path = project.path().join(name);
            path.parent().map(std::fs::create_dir_all).transpose()?;
            std::fs::write(path, text)?;
        }
        Ok(project)
    }
}

pub fn build(JarArgs { part, folder }: JarArgs) -> Outcome {
    let maven = which::which("mvn").map_err(|_| {
        Error::refused("building a jar needs Maven and a JDK, and mvn is not on PATH; install them, or build elsewhere")
    })?;
    let jar = match folder {
        Some(folder) => std::path::absolute(folder.join(part.file_name())),
        None => std::env::current_exe().map(|binary| binary.with_file_name(part.file_name())),
    };
    let jar = jar.map_err(Error::failed)?;
    let unwritable = |error: io::Error| {
        Error::refused(format!("cannot write {}: {error}; give a FOLDER that you can write to", jar.display()))
    };
    // A JVM that has the old jar open keeps it whole.
    let folder = jar.parent().unwrap_or(Path::new("/"));
    let draft = std::fs::create_dir_all(folder).and_then(|()| tempfile::NamedTempFile::new_in(folder));
    let draft = draft.map_err(unwritable)?;

    let project = part.unpack().map_err(|error| Error::failed(format!("cannot unpack the sources: {error}")))?;
    out::note(format_args!("building {} with Maven, which downloads what it lacks", part.file_name()));
    let mut command = Command::new(maven);
    command.args(["--batch-mode", "--quiet", "package"]).current_dir(project.path());
    let Output { status, stdout, stderr } =
        command.output().map_err(|error| Error::failed(format!("cannot run mvn: {error}")))?;
    if !status.success() {
        out::note(String::from_utf8_lossy(&[stdout, stderr].concat()).replace(RESET, ""));
        return Err(Error::failed(format!("mvn ended with {status}; its messages are above")));
    }
    std::fs::copy(project.path().join("target").join(part.file_name()), &draft).map_err(unwritable)?;
    draft.persist(&jar).map_err(|failure| unwritable(failure.error))?;
    out::line(jar.display()).map(|()| 0)
}
