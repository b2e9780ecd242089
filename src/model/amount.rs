//! Exact quantities: how much of a resource a task asks for, shares of one device, and cores.

use std::cmp::Ordering;
use std::fmt;
use std::ops::{Sub, SubAssign};
use std::str::FromStr;

use derive_more::{Add, AddAssign};
use schemars::JsonSchema;
use serde_with::{DeserializeFromStr, SerializeDisplay};

/// A part of one device, in integer units.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Add, AddAssign)]
pub struct Share(u64);

impl Share {
    pub const NONE: Self = Self(0);
    /// Divisible by every number up to 32 and by 10,000, so usual fractions add up exactly. Any
    /// other `1/n` rounds down by less than one unit, which still admits exactly n.
    pub const WHOLE: Self = Self(144_403_552_893_600 * 200);

    pub fn as_f64(self) -> f64 {
        (self.0 as f64 / Self::WHOLE.0 as f64 * 1e9).round() / 1e9
    }
}

impl fmt::Display for Share {
    fn fmt(&self, to: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Rounded down, so that a share that is too small never reads as enough.
        let ten_thousandths = self.0 / (Self::WHOLE.0 / 10_000);
        write!(to, "{}", ten_thousandths as f64 / 1e4)
    }
}

/// How much of a resource: a whole number of devices, or a fraction of one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, SerializeDisplay, DeserializeFromStr, JsonSchema)]
#[schemars(with = "String", description = "Whole devices or a fraction of one: 2, 0.25, 1/3 or 0")]
pub struct Amount {
    numerator: u64,
    denominator: u64,
}

impl Amount {
    pub const ZERO: Self = Self::whole(0);
    pub const ONE: Self = Self::whole(1);
    /// At most this many tasks share one device.
    pub const FINEST: u64 = 1000;
    pub const MOST: u64 = 1_000_000;

    pub const fn whole(count: u32) -> Self {
        Self { numerator: count as u64, denominator: 1 }
    }

    pub fn is_zero(self) -> bool {
        self.numerator == 0
    }

    pub fn is_fraction(self) -> bool {
        self.denominator != 1
    }

    /// How many devices it touches.
    pub fn devices(self) -> u32 {
        self.numerator.div_ceil(self.denominator) as u32
    }

    /// What it takes of each of them.
    pub fn share(self) -> Share {
        let part = u128::from(self.numerator.min(self.denominator));
        Share((u128::from(Share::WHOLE.0) * part / u128::from(self.denominator)) as u64)
    }

    /// How many tasks of this amount fit on `devices` devices. `None` for zero, which never limits.
    pub fn fits_on(self, devices: u32) -> Option<u64> {
        let devices = u64::from(devices);
        match self.numerator {
            0 => None,
            count if self.denominator == 1 => Some(devices / count),
            part => Some(self.denominator / part * devices),
        }
    }

    pub fn as_f64(self) -> f64 {
        self.numerator as f64 / self.denominator as f64
    }
}

/// Reads `2`, `0.25` or `1/3` as a fraction in lowest terms.
fn ratio(text: &str) -> Option<(u64, u64)> {
    let digits =
        |part: &str| -> Option<u64> { part.bytes().all(|byte| byte.is_ascii_digit()).then(|| part.parse().ok())? };
    let (above, below) = match (text.split_once('/'), text.split_once('.')) {
        (Some((above, below)), _) => (digits(above.trim())?, digits(below.trim())?),
        (None, Some((whole, decimals))) => {
            let scale = 10u64.checked_pow(u32::try_from(decimals.len()).ok()?)?;
            (digits(&format!("{whole}{decimals}"))?, scale)
        }
        (None, None) => (digits(text)?, 1),
    };
    let (mut divisor, mut rest) = (above, below);
    while rest != 0 {
        (divisor, rest) = (rest, divisor % rest);
    }
    (below != 0).then(|| (above / divisor, below / divisor))
}

impl FromStr for Amount {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (numerator, denominator) =
            ratio(text.trim()).ok_or_else(|| format!("{text:?} is not an amount; write 2, 1, 0.25, 1/3 or 0"))?;
        if denominator != 1 && numerator > denominator {
            Err(format!("{text} is above 1 and not whole; a fraction never spans two devices"))
        } else if numerator / denominator > Self::MOST {
            Err(format!("{text} is above the largest amount, {}", Self::MOST))
        } else if numerator != 0 && numerator.saturating_mul(Self::FINEST) < denominator {
            Err(format!("{text} is below the smallest share, 1/{}", Self::FINEST))
        } else {
            Ok(Self { numerator, denominator })
        }
    }
}

impl fmt::Display for Amount {
    fn fmt(&self, to: &mut fmt::Formatter<'_>) -> fmt::Result {
        if 1_000_000_000 % self.denominator == 0 {
            write!(to, "{}", self.as_f64())
        } else {
            write!(to, "{}/{}", self.numerator, self.denominator)
        }
    }
}

impl Ord for Amount {
    fn cmp(&self, other: &Self) -> Ordering {
        let cross = |a: &Self, b: &Self| u128::from(a.numerator) * u128::from(b.denominator);
        cross(self, other).cmp(&cross(other, self))
    }
}

impl PartialOrd for Amount {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// CPU cores, in thousandths. Spark allows a task half a core.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Add, AddAssign)]
#[derive(SerializeDisplay, DeserializeFromStr, JsonSchema)]
#[rustfmt::skip]
#[schemars(with = "String", description = "A number of cores: 4 or 0.5")]
pub struct Cores(u64);

impl Cores {
    pub const NONE: Self = Self(0);
    pub const ONE: Self = Self::whole(1);

    pub const fn whole(count: u32) -> Self {
        Self(count as u64 * 1000)
    }

    /// How many tasks of this size fit in `total`. `None` for zero, which never limits.
    pub fn fits_in(self, total: Self) -> Option<u64> {
        total.0.checked_div(self.0)
    }

    pub fn rounded_up(self) -> u32 {
        self.0.div_ceil(1000) as u32
    }

    pub fn as_f64(self) -> f64 {
        self.0 as f64 / 1000.0
    }
}

impl FromStr for Cores {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        ratio(text.trim())
            .filter(|(above, below)| above / below <= Amount::MOST)
            .map(|(above, below)| (above, (u128::from(above) * 1000 / u128::from(below)) as u64))
            .filter(|&(above, thousandths)| above == 0 || thousandths > 0)
            .map(|(_, thousandths)| Self(thousandths))
            .ok_or_else(|| format!("{text:?} is not a number of cores; write 4, 1 or 0.5"))
    }
}

impl fmt::Display for Cores {
    fn fmt(&self, to: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(to, "{}", self.as_f64())
    }
}

macro_rules! saturating_subtraction {
    ($($type:ty),*) => {$(
        /// Stops at zero.
        impl Sub for $type {
            type Output = Self;
            fn sub(self, other: Self) -> Self { Self(self.0.saturating_sub(other.0)) }
        }
        impl SubAssign for $type {
            fn sub_assign(&mut self, other: Self) { *self = *self - other; }
        }
    )*};
}
saturating_subtraction!(Share, Cores);

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn amount(text: &str) -> Amount {
        text.parse().unwrap()
    }

    #[test]
    fn one_nth_admits_exactly_n() {
        for n in 2..=Amount::FINEST {
            let part = amount(&format!("1/{n}"));
            assert_eq!(Share::WHOLE.0 / part.share().0, n);
            assert_eq!(part.fits_on(2), Some(2 * n));
        }
    }

    #[test]
    fn unlike_fractions_fill_a_device_exactly() {
        assert_eq!(amount("1/3").share() + amount("1/6").share() + amount(".5").share(), Share::WHOLE);
    }

    #[test]
    fn bad_amounts_name_their_fault() {
        for (text, error) in [
            ("1.5", "not whole"),
            ("-1", "not an amount"),
            ("1/0", "not an amount"),
            ("0/0", "not an amount"),
            ("0,5", "not an amount"),
            ("NaN", "not an amount"),
            (".", "not an amount"),
            ("", "not an amount"),
            ("0.0001", "smallest"),
            ("99999999999", "largest"),
        ] {
            assert!(text.parse::<Amount>().unwrap_err().contains(error), "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::model::seeded())]
        #[test]
        fn what_parses_prints_back_to_itself(text in "[0-9]{0,3}[./]?[0-9]{0,20}") {
            if let Ok(parsed) = text.parse::<Amount>() {
                prop_assert_eq!(amount(&parsed.to_string()), parsed);
            }
            if let Ok(parsed) = text.parse::<Cores>() {
                prop_assert_eq!(parsed.to_string().parse(), Ok(parsed));
            }
        }
    }
}
