//! The small values of simpler's files, in every spelling, read without allocating.

use std::fmt;
use std::marker::PhantomData;
use std::str::FromStr;

use argtape_abi::{DType, FuncId, MAX_DIMS, TaskId};
use serde::de::{Deserialize, Deserializer, Error, IgnoredAny, SeqAccess, Unexpected, Visitor};

use super::json::Fault;

/// An unsigned 64-bit number, bare or in a string, where it may be hex.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Number(pub(super) u64);

impl<'de> Deserialize<'de> for Number {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Any;
        impl Visitor<'_> for Any {
            type Value = Number;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a whole number from 0 to 2^64 - 1")
            }

            fn visit_u64<E>(self, number: u64) -> Result<Number, E> {
                Ok(Number(number))
            }

            fn visit_f64<E: Error>(self, number: f64) -> Result<Number, E> {
                let whole = exact_integer(number).and_then(|whole| u64::try_from(whole).ok());
                whole.map(Number).ok_or_else(|| E::invalid_value(Unexpected::Float(number), &self))
            }

            fn visit_str<E: Error>(self, text: &str) -> Result<Number, E> {
                let id =
                    text.parse::<TaskId>().map_err(|_| E::invalid_value(Unexpected::Str(text), &self))?;
                Ok(Number(id.0))
            }
        }
        deserializer.deserialize_any(Any)
    }
}

/// A small number that may be negative, bare or in a string.
#[derive(Debug, Clone, Copy, Default)]
struct Signed(i64);

struct AnySigned;

impl Visitor<'_> for AnySigned {
    type Value = Signed;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a whole number")
    }

    fn visit_i64<E>(self, number: i64) -> Result<Signed, E> {
        Ok(Signed(number))
    }

    fn visit_u64<E>(self, number: u64) -> Result<Signed, E> {
        Ok(Signed(number.try_into().unwrap_or(i64::MAX)))
    }

    fn visit_f64<E: Error>(self, number: f64) -> Result<Signed, E> {
        exact_integer(number).map(Signed).ok_or_else(|| E::invalid_value(Unexpected::Float(number), &self))
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Signed, E> {
        text.trim().parse().map(Signed).map_err(|_| E::invalid_value(Unexpected::Str(text), &self))
    }
}

impl<'de> Deserialize<'de> for Signed {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(AnySigned)
    }
}

/// The integer that `number` is, if a double cannot have rounded it.
pub(super) fn exact_integer(number: f64) -> Option<i64> {
    (number.fract() == 0.0 && number.abs() < (1u64 << 53) as f64).then_some(number as i64)
}

/// A string that names a `T`.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Named<T>(pub(super) T);

impl<'de, T: FromStr<Err: fmt::Display>> Deserialize<'de> for Named<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Name<T>(PhantomData<T>);
        impl<T: FromStr<Err: fmt::Display>> Visitor<'_> for Name<T> {
            type Value = Named<T>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a name")
            }

            fn visit_str<E: Error>(self, text: &str) -> Result<Named<T>, E> {
                text.parse().map(Named).map_err(|error| E::custom(format_args!("{error}, not {text:?}")))
            }
        }
        deserializer.deserialize_str(Name(PhantomData))
    }
}

/// A dtype; one that this release does not know is [`DType::Unknown`].
#[derive(Debug, Clone, Copy)]
pub(super) struct AnyDType(pub(super) DType);

impl FromStr for AnyDType {
    type Err = std::convert::Infallible;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let plain = DType::ALL.iter().copied().find(|dtype| text.eq_ignore_ascii_case(dtype.name()));
        Ok(Self(plain.or_else(|| text.parse().ok()).unwrap_or(DType::Unknown)))
    }
}

/// A list of which only the first `N` entries are kept. `len` counts them all.
#[derive(Debug, Clone, Copy)]
pub(super) struct Short<T, const N: usize> {
    items: [T; N],
    pub(super) len: usize,
}

impl<T: Copy + Default, const N: usize> Short<T, N> {
    pub(super) fn kept(&self) -> &[T] {
        &self.items[..self.len.min(N)]
    }

    fn read<'de, A: SeqAccess<'de>>(mut list: A) -> Result<Self, A::Error>
    where
        T: Deserialize<'de>,
    {
        let mut short = Self::default();
        while short.len < N {
            let Some(item) = list.next_element()? else { return Ok(short) };
            short.items[short.len] = item;
            short.len += 1;
        }
        while list.next_element::<IgnoredAny>()?.is_some() {
            short.len += 1;
        }
        Ok(short)
    }
}

impl<T: Copy + Default, const N: usize> Default for Short<T, N> {
    fn default() -> Self {
        Self { items: [T::default(); N], len: 0 }
    }
}

impl<'de, T: Copy + Default + Deserialize<'de>, const N: usize> Deserialize<'de> for Short<T, N> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct List<T, const N: usize>(PhantomData<T>);
        impl<'de, T: Copy + Default + Deserialize<'de>, const N: usize> Visitor<'de> for List<T, N> {
            type Value = Short<T, N>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("an array")
            }

            fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Self::Value, A::Error> {
                Short::read(list)
            }
        }
        deserializer.deserialize_seq(List(PhantomData))
    }
}

/// One number for each dimension.
pub(super) type Dims = Short<Number, MAX_DIMS>;

impl Dims {
    /// The numbers, with zeros after them. `what` names them in a refusal.
    pub(super) fn checked(&self, what: &str) -> Result<[u32; MAX_DIMS], Fault> {
        if self.len > MAX_DIMS {
            let len = self.len;
            return Err(Fault::Refused(format!("`{what}` has {len} dimensions; the limit is {MAX_DIMS}")));
        }
        let mut dims = [0; MAX_DIMS];
        for (dim, &Number(number)) in dims.iter_mut().zip(self.kept()) {
            *dim = u32::try_from(number)
                .map_err(|_| Fault::Refused(format!("`{what}` holds {number}, which overflows 32 bits")))?;
        }
        Ok(dims)
    }
}

/// One func id or an array of them. A negative id is an idle lane, or an unknown kernel.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct FuncIds {
    ids: Short<Signed, 3>,
    pub(super) is_array: bool,
}

impl FuncIds {
    fn one(id: Signed) -> Self {
        Self { ids: Short { items: [id; 3], len: 1 }, is_array: false }
    }

    /// `None` if an id is past the limit.
    pub(super) fn checked(&self) -> Result<Option<[Option<FuncId>; 3]>, Fault> {
        if self.ids.len > 3 {
            return Err(Fault::Refused(format!("a task has {} kernels; the limit is 3", self.ids.len)));
        }
        let mut funcs = [None; 3];
        for (func, &Signed(id)) in funcs.iter_mut().zip(self.ids.kept()).filter(|(_, id)| id.0 >= 0) {
            *func = FuncId::new(id.unsigned_abs());
            if func.is_none() {
                return Ok(None);
            }
        }
        Ok(Some(funcs))
    }
}

impl<'de> Deserialize<'de> for FuncIds {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct OneOrMany;
        impl<'de> Visitor<'de> for OneOrMany {
            type Value = FuncIds;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a func id or an array of them")
            }

            fn visit_unit<E>(self) -> Result<FuncIds, E> {
                Ok(FuncIds::default())
            }

            fn visit_i64<E: Error>(self, id: i64) -> Result<FuncIds, E> {
                AnySigned.visit_i64(id).map(FuncIds::one)
            }

            fn visit_u64<E: Error>(self, id: u64) -> Result<FuncIds, E> {
                AnySigned.visit_u64(id).map(FuncIds::one)
            }

            fn visit_f64<E: Error>(self, id: f64) -> Result<FuncIds, E> {
                AnySigned.visit_f64(id).map(FuncIds::one)
            }

            fn visit_str<E: Error>(self, id: &str) -> Result<FuncIds, E> {
                AnySigned.visit_str(id).map(FuncIds::one)
            }

            fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<FuncIds, A::Error> {
                Ok(FuncIds { ids: Short::read(list)?, is_array: true })
            }
        }
        deserializer.deserialize_any(OneOrMany)
    }
}
