//! What a signal's context tells of an access, and how one instruction is run from it.

pub use self::machine::CAN_STEP;
pub(super) use self::machine::{begin_step, end_step, kind_of_access, return_to_caller};

#[cfg(target_arch = "x86_64")]
mod machine {
    use libc::{REG_EFL, REG_ERR, REG_RIP, REG_RSP, ucontext_t};

    /// Whether a store or a read can be watched on this processor.
    pub const CAN_STEP: bool = true;
    const TRAP_FLAG: i64 = 0x100;

    /// Whether the access was a write, and whether it was the fetch of an instruction.
    pub fn kind_of_access(context: &ucontext_t) -> (Option<bool>, bool) {
        let error = context.uc_mcontext.gregs[REG_ERR as usize];
        (Some(error & 2 != 0), error & 16 != 0)
    }

    /// The thread gets SIGTRAP after its next instruction.
    pub fn begin_step(context: &mut ucontext_t) {
        context.uc_mcontext.gregs[REG_EFL as usize] |= TRAP_FLAG;
    }

    pub fn end_step(context: &mut ucontext_t) {
        context.uc_mcontext.gregs[REG_EFL as usize] &= !TRAP_FLAG;
    }

    /// Takes back a call to an address with no code, from which nothing could unwind.
    pub fn return_to_caller(context: &mut ucontext_t) {
        let registers = &mut context.uc_mcontext.gregs;
        // SAFETY: the top of the stack is readable. If it is not, this ends a process that is ending anyway.
        let caller = unsafe { (registers[REG_RSP as usize] as *const i64).read_unaligned() };
        registers[REG_RIP as usize] = caller.wrapping_sub(1);
        registers[REG_RSP as usize] += 8;
    }
}

#[cfg(not(target_arch = "x86_64"))]
mod machine {
    use libc::ucontext_t;

    /// Whether a store or a read can be watched on this processor.
    pub const CAN_STEP: bool = false;

    pub fn kind_of_access(_: &ucontext_t) -> (Option<bool>, bool) {
        (None, false)
    }

    pub fn begin_step(_: &mut ucontext_t) {}

    pub fn end_step(_: &mut ucontext_t) {}

    pub fn return_to_caller(_: &mut ucontext_t) {}
}
