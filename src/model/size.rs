//! An amount of memory, as people write it.

const UNITS: [(char, u64); 4] = [('T', 1 << 40), ('G', 1 << 30), ('M', 1 << 20), ('K', 1 << 10)];

/// The bytes in `32G`, `1.5g`, `512MiB` or `512`. As in Slurm and Spark, units are powers of 1024 and a bare number is MiB.
pub fn parse(text: &str) -> Result<u64, String> {
    let upper = text.trim().to_ascii_uppercase();
    let (number, suffix) = upper.split_at(upper.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(upper.len()));
    let suffix = if suffix.is_empty() { "M" } else { suffix.trim_start() };
    let unit = UNITS.iter().find(|(letter, _)| matches!(suffix.strip_prefix(*letter), Some("" | "B" | "IB")));
    let (Ok(number), Some(&(_, unit))) = (number.parse::<f64>(), unit) else {
        return Err("write a size with its unit, as in 512M or 32G".into());
    };
    match (number * unit as f64).ceil() as u64 {
        bytes if bytes > 1 << 50 => Err("the limit is 1024T".into()),
        bytes => Ok(bytes),
    }
}

/// `32G`, `1.5G`, `512M`.
pub fn brief(bytes: u64) -> String {
    let (letter, unit) = UNITS.into_iter().find(|&(_, unit)| bytes >= unit).unwrap_or(UNITS[3]);
    let number = format!("{:.1}", bytes as f64 / unit as f64);
    format!("{}{letter}", number.strip_suffix(".0").unwrap_or(&number))
}

/// The words for a task that the kernel killed at its limit.
pub fn exceeded(limit: u64, peak: Option<u64>) -> String {
    let peak = peak.map(|peak| format!(", with a peak of {}", brief(peak))).unwrap_or_default();
    format!("out of memory: killed at its limit of {}{peak}; raise --mem", brief(limit))
}

/// For serde, which leaves out a size that was not given.
pub fn is_zero(bytes: &u64) -> bool {
    *bytes == 0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_in_every_usual_spelling() {
        for text in ["1.5G", "1.5g", "1.5 GB", "1.5GiB", "1536", "1536m", " 1572864K "] {
            assert_eq!(parse(text).map(brief).as_deref(), Ok("1.5G"), "{text}");
        }
        assert_eq!(parse("32G"), Ok(32 << 30));
        for text in ["", "G", "-1G", "1e3", "1,5G", "1.2.3G", "12B", "3 GPUs", "9999T"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
