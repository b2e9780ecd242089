//! The options that give a job many tasks, the files that they read, and `--dry-run`.

use std::ffi::OsString;
use std::io::Read;
use std::path::{Path, PathBuf};

use clap::Args;
use clap::builder::NonEmptyStringValueParser;

use super::out;
use crate::api::{Program, Submission, limits};
use crate::model::template::Substitutions;
use crate::model::text::joined;
use crate::model::{Axis, Error, Indices, Sweep};

/// Leaves room in a request for the quoting and the environment.
const LINES_SIZE: usize = limits::REQUEST / 2;
/// The core reads a table whole, when the job's first task starts.
const ROWS_SIZE: usize = limits::REQUEST / 8;
/// A header with none of the others has commas.
const SEPARATORS: [u8; 4] = *b"|;\t,";
const SPREADSHEET_ERRORS: [&str; 7] = ["#DIV/0!", "#N/A", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!"];
const LINES_AT_ONCE: usize = 1000;

#[derive(Args)]
pub struct SweepArgs {
    /// One task for each combination: lr=0.1,0.01 or seed=1..3. {lr} in an argument stands for the value
    #[arg(long, value_name = "NAME=VALUES", conflicts_with_all = ["array", "each_line"], help_heading = "Sweeps")]
    grid: Vec<Axis>,
    /// One task for each row of a CSV file, whose header names the parameters
    #[arg(long, value_name = "FILE", conflicts_with_all = ["array", "each_line"], help_heading = "Sweeps")]
    each_row: Option<PathBuf>,
    /// One task for each line that is not blank; - reads standard input. {} stands for the line
    #[arg(long, value_name = "FILE", conflicts_with = "array", help_heading = "Sweeps")]
    each_line: Option<PathBuf>,
    /// Stands for the index or the line, in place of {}
    #[arg(long, value_name = "TEXT", value_parser = NonEmptyStringValueParser::new(), help_heading = "Sweeps")]
    placeholder: Option<String>,
    /// Print each task's command, and queue nothing
    #[arg(long, help_heading = "Sweeps")]
    pub dry_run: bool,
}

impl SweepArgs {
    pub fn apply(self, submission: &mut Submission) -> Result<(), Error> {
        let about = |flag: &str, path: &Path, why: String| Error::refused(format!("{flag} {}: {why}", path.display()));
        if let Some(path) = &self.each_line {
            let read = read_text(path, LINES_SIZE).and_then(|text| lines(&text));
            submission.lines = Some(read.map_err(|why| about("--each-line", path, why))?);
        }
        let mut axes = self.grid;
        let varied = Sweep(axes.clone());
        if let Some(path) = &self.each_row {
            let read = read_text(path, ROWS_SIZE).and_then(|text| table(&text, &submission.program));
            axes.insert(0, read.map_err(|why| about("--each-row", path, why))?);
        }
        for name in
            varied.names().filter(|name| !is_used(&submission.program, name) && submission.program.script.is_none())
        {
            out::note(format_args!("gpudeck: no argument has {{{name}}}; tasks get it only in GPUDECK_PARAMS"));
        }
        if !axes.is_empty() {
            let sweep = Sweep(axes);
            sweep.check().map_err(Error::refused)?;
            if sweep.size() > limits::TASKS {
                let (size, limit) = (sweep.size(), limits::TASKS);
                return Err(Error::refused(format!("the sweep has {size} tasks, above the limit of {limit}")));
            }
            let is_name = |mark: &String| {
                mark.starts_with(char::is_alphabetic) && mark.chars().all(|c| c.is_alphanumeric() || c == '_')
            };
            let is_known =
                |mark: &String| sweep.names().any(|name| name == mark) || Sweep::RESERVED.contains(&mark.as_str());
            if let Some(mark) = marks(&submission.program).iter().find(|mark| is_name(mark) && !is_known(mark)) {
                out::note(format_args!("gpudeck: {{{mark}}} names no parameter, and is left as it is"));
            }
            submission.program.sweep = Some(sweep);
        }
        if self.placeholder.is_some() && !has_items(submission) {
            return Err(Error::refused("--placeholder needs --array, --each-line, --grid or --each-row"));
        }
        submission.program.placeholder = self.placeholder;
        Ok(())
    }
}

/// Whether a placeholder has an index or a line to stand for.
fn has_items(submission: &Submission) -> bool {
    submission.array.is_some() || submission.lines.is_some() || submission.program.sweep.is_some()
}

/// The texts that values are filled into.
fn templates(program: &Program) -> impl Iterator<Item = std::borrow::Cow<'_, str>> {
    program.args.iter().chain(&program.output).chain(&program.error).map(|text| text.0.to_string_lossy())
}

/// The file's text, with a line feed at the end of each line. `-` is standard input.
fn read_text(path: &Path, limit: usize) -> Result<String, String> {
    let file: Box<dyn Read> = match path.to_str() {
        Some("-") => Box::new(std::io::stdin()),
        _ => Box::new(std::fs::File::open(path).map_err(|error| error.to_string())?),
    };
    let mut bytes = Vec::new();
    file.take(limit as u64 + 1).read_to_end(&mut bytes).map_err(|error| error.to_string())?;
    if bytes.len() > limit {
        return Err(format!("it is larger than the limit of {} MiB; split it", limit >> 20));
    }
    let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
    // Files that were joined with `cat` have a byte order mark at the start of each part.
    let text = text.replace("\r\n", "\n").replace('\r', "\n").replace("\n\u{feff}", "\n");
    if let Some(at) = text.find(|c: char| c == '\0' || (malformed && c == char::REPLACEMENT_CHARACTER)) {
        let line = text[..at].matches('\n').count() + 1;
        return Err(format!("line {line} is not UTF-8 text; save the file as UTF-8"));
    }
    Ok(text)
}

/// The lines that are not blank, without the space around them.
fn lines(text: &str) -> Result<Vec<String>, String> {
    let trimmed = text.lines().map(|line| line.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}'));
    let lines: Vec<String> = trimmed.filter(|line| !line.is_empty()).map(Into::into).collect();
    if lines.is_empty() { Err("it has no lines".into()) } else { Ok(lines) }
}

/// The rows that have a value, each with its line's number.
fn records(text: &str, separator: u8) -> impl Iterator<Item = (u64, Vec<String>)> {
    let reader =
        csv::ReaderBuilder::new().delimiter(separator).has_headers(false).flexible(true).from_reader(text.as_bytes());
    // A flexible reader of text in memory has no errors to give.
    let rows = reader.into_records().flatten().map(|record| {
        (record.position().map_or(0, csv::Position::line), record.iter().map(|cell| cell.trim().to_owned()).collect())
    });
    rows.filter(|(_, cells): &(u64, Vec<String>)| cells.iter().any(|cell| !cell.is_empty()))
}

fn table(text: &str, program: &Program) -> Result<Axis, String> {
    // Excel's own way to name the separator.
    let (text, separator) = match text.as_bytes() {
        [b's', b'e', b'p', b'=', separator, b'\n', ..] => (&text[5..], *separator),
        _ => {
            let columns = |&separator: &u8| records(text, separator).next().map_or(0, |(_, header)| header.len());
            (text, SEPARATORS.into_iter().max_by_key(columns).unwrap_or(b','))
        }
    };
    let mut records = records(text, separator);
    let (header_line, header) = records.next().ok_or("it has no header")?;
    let named: Vec<usize> = (0..header.len()).filter(|&column| !header[column].is_empty()).collect();
    let names: Vec<String> = named.iter().map(|&column| spelling_in(program, &header[column])).collect();
    if let Some(number) = names.iter().find(|name| name.parse::<f64>().is_ok()) {
        return Err(format!("line {header_line} has the number {number}; the first row must name the parameters"));
    }
    let mut rows = Vec::new();
    for (line, mut cells) in records {
        if cells == header {
            continue;
        }
        let filled = cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1);
        let wanted = named.last().map_or(0, |last| last + 1);
        if filled > wanted || cells.len() < wanted {
            return Err(format!(
                "line {line} has {} cells, and the header on line {header_line} has {wanted}; the header must be the \
                 first row, and a value with {:?} in it needs quotes",
                filled.max(cells.len().min(wanted)),
                char::from(separator)
            ));
        }
        let row: Vec<String> = named.iter().map(|&column| std::mem::take(&mut cells[column])).collect();
        for (name, value) in names.iter().zip(&row).filter(|(name, _)| is_used(program, name)) {
            if value.is_empty() {
                return Err(format!("line {line} has no value for {name}"));
            }
            if SPREADSHEET_ERRORS.contains(&value.as_str()) {
                return Err(format!("line {line} has the spreadsheet's error {value} for {name}"));
            }
            if separator == b';' && value.matches(',').count() == 1 && value.replace(',', ".").parse::<f64>().is_ok() {
                return Err(format!(
                    "line {line}: {value} may have a decimal comma; write a point, or for a list save the file with \
                     commas between its cells"
                ));
            }
        }
        rows.push(row);
    }
    if rows.is_empty() {
        return Err("it has no rows under its header".into());
    }
    if program.script.is_none() && !names.iter().any(|name| is_used(program, name)) {
        let marks = joined(names.iter().map(|name| format!("{{{name}}}")), ", ");
        out::note(format_args!("gpudeck: no argument has any of {marks}; tasks get them only in GPUDECK_PARAMS"));
    }
    for (column, name) in names.iter().enumerate().filter(|(_, name)| is_used(program, name)) {
        let (numbers, others): (Vec<_>, Vec<_>) =
            rows.iter().map(|row| &row[column]).partition(|value| value.parse::<f64>().is_ok());
        // A word such as `auto` among numbers is meant, where `1,024` or `5 %` is a cell's format.
        if let Some(odd) = others.iter().find(|value| !numbers.is_empty() && value.contains(char::is_numeric)) {
            out::note(format_args!("gpudeck: {name} has numbers, and also {odd:?}, which is passed on as it is"));
        }
    }
    Ok(Axis::Table { names, rows })
}

/// The words in braces in the program's texts, but for a shell's variables such as `${LR}`.
fn marks(program: &Program) -> Vec<String> {
    let mut marks = Vec::new();
    for template in templates(program).map(|template| template.replace("${", "")) {
        marks.extend(template.split('{').skip(1).filter_map(|rest| Some(rest.split_once('}')?.0.to_owned())));
    }
    marks
}

fn is_used(program: &Program, name: &str) -> bool {
    let mark = format!("{{{name}}}");
    templates(program).any(|text| text.contains(&mark))
}

/// A column's name as the command spells it, since `Batch Size` in a header is meant by `{batch_size}`.
fn spelling_in(program: &Program, name: &str) -> String {
    let plain = |text: &str| text.to_lowercase().replace([' ', '\u{a0}', '-'], "_");
    let other = marks(program).into_iter().find(|mark| plain(mark) == plain(name));
    other.filter(|_| !is_used(program, name)).unwrap_or_else(|| name.into())
}

/// Prints each task's command, quoted for a shell.
pub fn print_commands(submission: &Submission) -> Result<(), Error> {
    let program = &submission.program;
    let count = program.sweep.as_ref().map(Sweep::size).or(submission.lines.as_ref().map(|lines| lines.len() as u64));
    let indices = submission.array.clone().unwrap_or_else(|| Indices::from(0..count.unwrap_or(1) as u32));
    let mut commands = Vec::new();
    for index in indices.iter() {
        let item = match &submission.lines {
            Some(lines) => Some(lines[index as usize].clone()),
            None => (submission.array.is_some() || program.placeholder.is_some()).then(|| index.to_string()),
        };
        let params = program.sweep.as_ref().map(|sweep| sweep.params(index)).unwrap_or_default();
        let values = Substitutions::new(program.placeholder.as_deref(), item.as_deref(), &params);
        let args: Vec<OsString> = program.args.iter().map(|arg| values.fill(&arg.0)).collect();
        let words: Vec<_> = args.iter().map(|arg| arg.to_string_lossy()).collect();
        let command = shlex::try_join(words.iter().map(AsRef::as_ref)).map_err(Error::refused)?;
        commands.push(crate::model::text::printable(&command).into_owned() + "\n");
        if commands.len() == LINES_AT_ONCE {
            out::write(std::mem::take(&mut commands).concat())?;
        }
    }
    out::write(commands.concat())
}
