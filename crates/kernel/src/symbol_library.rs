//! A shared library that holds only absolute symbols, put together byte by byte.

use object::elf;

/// The ELF machine type of this process.
pub(crate) const MACHINE: u16 = if cfg!(target_arch = "aarch64") { elf::EM_AARCH64 } else { elf::EM_X86_64 };

/// A 64-bit ELF shared object that defines each name at its address.
pub(crate) fn symbol_library(symbols: &[(&str, *const ())]) -> Vec<u8> {
    let count = symbols.len() + 1;
    let dynamic_at = 64 + 3 * 56;
    let symbols_at = dynamic_at + 6 * 16;
    let hash_at = symbols_at + 24 * count;
    let names_at = hash_at + 4 * (3 + count);
    let names_len = 1 + symbols.iter().map(|(name, _)| name.len() + 1).sum::<usize>();

    let mut image = b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0".to_vec();
    let mut put = |fields: &[(usize, usize)]| {
        fields.iter().for_each(|&(size, value)| image.extend(&value.to_le_bytes()[..size]));
    };
    put(&[(2, elf::ET_DYN.into()), (2, MACHINE.into()), (4, 1), (8, 0), (8, 64), (8, 0), (4, 0)]);
    put(&[(2, 64), (2, 56), (2, 3), (2, 64), (2, 0), (2, 0)]);
    let segments = [
        (elf::PT_LOAD, 0, names_at + names_len, 1 << 16),
        (elf::PT_DYNAMIC, dynamic_at, 6 * 16, 8),
        (elf::PT_GNU_STACK, 0, 0, 16),
    ];
    for (kind, at, len, align) in segments {
        put(&[(4, kind as usize), (4, (elf::PF_R | elf::PF_W) as usize)]);
        put(&[at, at, at, len, len, align].map(|field| (8, field)));
    }
    let dynamic = [
        (elf::DT_HASH, hash_at),
        (elf::DT_SYMTAB, symbols_at),
        (elf::DT_SYMENT, 24),
        (elf::DT_STRTAB, names_at),
        (elf::DT_STRSZ, names_len),
        (elf::DT_NULL, 0),
    ];
    dynamic.into_iter().for_each(|(tag, value)| put(&[(8, tag as usize), (8, value)]));
    put(&[(8, 0); 3]);
    let mut name_at = 1;
    for (name, addr) in symbols {
        let kind = elf::STB_GLOBAL << 4 | elf::STT_FUNC;
        put(&[(4, name_at), (2, kind.into()), (2, elf::SHN_ABS.into()), (8, addr.addr()), (8, 0)]);
        name_at += name.len() + 1;
    }
    // One bucket, whose chain runs from the last symbol down to the first.
    put(&[(4, 1), (4, count), (4, count - 1)]);
    (0..count).for_each(|index| put(&[(4, index.saturating_sub(1))]));
    image.push(0);
    symbols.iter().for_each(|(name, _)| image.extend(name.bytes().chain([0])));
    image
}
