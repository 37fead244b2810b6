//! Kubernetes quantities, such as `250m`, `4Gi` and `5e-1`, as exact integers.

use super::Unit;

const BINARY: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
const DECIMAL: [(&str, i64); 10] =
    [("n", -9), ("u", -6), ("m", -3), ("", 0), ("k", 3), ("M", 6), ("G", 9), ("T", 12), ("P", 15), ("E", 18)];
/// Twenty digits hold any 64-bit amount, and leave room to multiply by 2^60.
const DIGITS_FULL_AT: u128 = 10_u128.pow(19);

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadQuantity {
    #[error("is not a quantity such as 2, 250m or 4Gi")]
    Malformed,
    #[error("does not fit in 64 bits")]
    TooLarge,
}

/// The amount that `text` states. A fraction of the unit rounds away from zero, as in Kubernetes.
pub fn parse(text: &str, unit: Unit) -> Result<i64, BadQuantity> {
    let text = text.trim();
    let (negative, unsigned) = match text.strip_prefix('-') {
        Some(rest) => (true, rest),
        None => (false, text.strip_prefix('+').unwrap_or(text)),
    };
    let number_ends = unsigned.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(unsigned.len());
    let (number, suffix) = unsigned.split_at(number_ends);
    let (digits, point) = significand(number)?;
    let (binary, decimal) = exponents(suffix.trim_start())?;
    let decimal = decimal + point + i64::from(unit.per_one().ilog10());
    let power = u32::try_from(decimal.unsigned_abs()).ok().and_then(|power| 10_u128.checked_pow(power));
    let scaled = match (digits << binary, power) {
        (0, _) => Some(0),
        (value, Some(power)) if decimal < 0 => Some(value.div_ceil(power)),
        (value, Some(power)) => value.checked_mul(power),
        (_, None) => (decimal < 0).then_some(1),
    };
    let amount = scaled.and_then(|amount| i64::try_from(amount).ok()).ok_or(BadQuantity::TooLarge)?;
    Ok(if negative { -amount } else { amount })
}

pub fn from_integer(value: i64, unit: Unit) -> Result<i64, BadQuantity> {
    value.checked_mul(unit.per_one()).ok_or(BadQuantity::TooLarge)
}

/// Nine decimals are Kubernetes' precision, and drop the noise in a sum such as 0.1 + 0.2.
pub fn from_float(value: f64, unit: Unit) -> Result<i64, BadQuantity> {
    let thousandths = value * unit.per_one() as f64;
    if thousandths.fract() == 0.0 && thousandths.abs() < 1e15 {
        return Ok(thousandths as i64);
    }
    parse(&format!("{value:.9}"), unit)
}

/// A short text that parses back to `amount`.
pub fn format(amount: i128, unit: Unit) -> String {
    match unit {
        Unit::Thousandth if amount % 1000 == 0 => (amount / 1000).to_string(),
        Unit::Thousandth => format!("{amount}m"),
        Unit::One => match (amount.trailing_zeros() as usize / 10).min(BINARY.len()) {
            power if power == 0 || amount == 0 => amount.to_string(),
            power => format!("{}{}", amount >> (10 * power), BINARY[power - 1]),
        },
    }
}

/// The digits as an integer, rounded up if there are too many, and the power of ten that goes with it.
fn significand(number: &str) -> Result<(u128, i64), BadQuantity> {
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    if whole.len() + fraction.len() == 0 || fraction.contains('.') {
        return Err(BadQuantity::Malformed);
    }
    let (mut digits, mut exponent, mut lost) = (0, -(fraction.len() as i64), false);
    for digit in whole.bytes().chain(fraction.bytes()).map(|byte| u128::from(byte - b'0')) {
        if digits < DIGITS_FULL_AT {
            digits = digits * 10 + digit;
        } else {
            exponent += 1;
            lost |= digit != 0;
        }
    }
    Ok((digits + u128::from(lost), exponent))
}

/// The powers of two and of ten that a suffix stands for.
fn exponents(suffix: &str) -> Result<(usize, i64), BadQuantity> {
    if let Some(place) = BINARY.iter().position(|&known| known == suffix) {
        return Ok((10 * (place + 1), 0));
    }
    if let Some(&(_, exponent)) = DECIMAL.iter().find(|&&(known, _)| known == suffix) {
        return Ok((0, exponent));
    }
    let exponent = suffix.strip_prefix(['e', 'E']).and_then(|digits| digits.parse::<i32>().ok());
    exponent.map(|exponent| (0, exponent.into())).ok_or(BadQuantity::Malformed)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn reads_every_notation() {
        let cases = [
            ("250m", Unit::Thousandth, 250),
            ("500e-3", Unit::Thousandth, 500),
            (".5", Unit::Thousandth, 500),
            ("1n", Unit::Thousandth, 1),
            ("+2.", Unit::Thousandth, 2000),
            ("1.5Gi", Unit::One, 3 << 29),
            ("4 Gi", Unit::One, 4 << 30),
            ("107374182400m", Unit::One, 107_374_183),
            ("1E", Unit::One, 1_000_000_000_000_000_000),
            ("1E3", Unit::One, 1000),
            ("-1G", Unit::One, -1_000_000_000),
            ("1e-999", Unit::One, 1),
            ("0e999", Unit::One, 0),
            ("1.000000000000000000000000001", Unit::One, 2),
            ("9223372036854775807", Unit::One, i64::MAX),
        ];
        for (text, unit, amount) in cases {
            assert_eq!(parse(text, unit), Ok(amount), "{text}");
        }
    }

    #[test]
    fn refuses_rather_than_caps() {
        for text in ["9223372036854775808", "8Ei", "1e19", "1e2000000000"] {
            assert_eq!(parse(text, Unit::One), Err(BadQuantity::TooLarge), "{text}");
        }
        for text in ["", ".", "Gi", "1GB", "1K", "1.2.3", "1e", "1e1.5", "--1", "1,5", "NaN", "٣"] {
            assert_eq!(parse(text, Unit::One), Err(BadQuantity::Malformed), "{text}");
        }
    }

    #[test]
    fn floats_lose_their_noise() {
        assert_eq!(from_float(0.1 + 0.2, Unit::Thousandth), Ok(300));
        assert_eq!(from_float(0.0005, Unit::Thousandth), Ok(1));
        assert_eq!(from_float(f64::NAN, Unit::One), Err(BadQuantity::Malformed));
        assert_eq!(from_float(1e300, Unit::One), Err(BadQuantity::TooLarge));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 4096, ..ProptestConfig::default() })]

        #[test]
        fn what_is_formatted_parses_back(amount in -i64::MAX..=i64::MAX, shift in 0..63, thousandths: bool) {
            let unit = if thousandths { Unit::Thousandth } else { Unit::One };
            let amount: i64 = amount / (1_i64 << shift) * (1_i64 << shift);
            prop_assert_eq!(parse(&format(amount.into(), unit), unit), Ok(amount));
        }

        #[test]
        fn an_accepted_text_is_near_its_float(text in "[+-]?[0-9]{0,25}\\.?[0-9]{0,25}(e[+-]?[0-9]{1,3})?") {
            if let Ok(amount) = parse(&text, Unit::One) {
                let float: f64 = text.parse().unwrap();
                prop_assert!((amount as f64 - float).abs() <= 1.0 + float.abs() * 1e-15);
            }
        }
    }
}
