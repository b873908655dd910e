//! Assembles and installs a seccomp filter. `seccompiler` cannot express several verdicts in one
//! filter, or hand a call to another process.

use std::{
    io,
    os::fd::{FromRawFd, OwnedFd},
};

use libc::*;

use self::Verdict::{Allow, Broker, Fail};

#[cfg(target_arch = "x86_64")]
const AUDIT_ARCH: u32 = 0xC000_003E;
#[cfg(target_arch = "aarch64")]
const AUDIT_ARCH: u32 = 0xC000_00B7;

/// Later calls (`fchmodat2`, `setxattrat`, and whatever comes next) do not exist for a command,
/// which then falls back as on Linux 5.16. This shuts out the x32 interface too.
const LAST_KNOWN_CALL: u32 = 449;

#[derive(Clone, Copy)]
pub enum Verdict {
    Allow,
    /// Returns this error number, or with 0 succeeds and does nothing.
    Fail(c_int),
    Broker,
}

/// Holds when the low half of the argument, masked, equals the value.
#[derive(Clone, Copy)]
pub struct Test {
    pub argument: u32,
    pub mask: c_int,
    pub value: c_int,
}

pub fn is(argument: u32, value: c_int) -> Test {
    Test { argument, mask: !0, value }
}

pub fn has(argument: u32, bits: c_int) -> Test {
    Test { argument, mask: bits, value: bits }
}

/// The first rule that matches decides, and a call with none is allowed.
///
/// This is classic BPF over `seccomp_data`. Between rules, the accumulator holds the call's number.
pub struct Program(Vec<sock_filter>);

impl Program {
    const NUMBER: u32 = 0;
    const ARCH: u32 = 4;
    const ARGUMENTS: u32 = 16;

    pub fn new() -> Self {
        let mut program = Self(Vec::new());
        program.load(Self::ARCH);
        program.jump(BPF_JEQ, AUDIT_ARCH, 1, 0);
        program.push(BPF_RET, SECCOMP_RET_KILL_PROCESS);
        program.load(Self::NUMBER);
        program.jump(BPF_JGT, LAST_KNOWN_CALL, 0, 1);
        program.decide(Fail(ENOSYS));
        program
    }

    pub fn always(&mut self, calls: &[c_long], verdict: Verdict) {
        for call in calls {
            self.jump(BPF_JEQ, *call as u32, 0, 1);
            self.decide(verdict);
        }
    }

    pub fn when(&mut self, call: c_long, tests: &[Test], verdict: Verdict) {
        // Each test is three instructions; the verdict and a reload follow them.
        let mut to_reload = 3 * tests.len() as u8 + 1;
        self.jump(BPF_JEQ, call as u32, 0, to_reload + 1);
        for Test { argument, mask, value } in tests {
            to_reload -= 3;
            self.load(Self::ARGUMENTS + 8 * argument);
            self.push(BPF_ALU | BPF_AND, *mask as u32);
            self.jump(BPF_JEQ, *value as u32, 0, to_reload);
        }
        self.decide(verdict);
        self.load(Self::NUMBER);
    }

    fn decide(&mut self, verdict: Verdict) {
        let action = match verdict {
            Allow => SECCOMP_RET_ALLOW,
            Fail(errno) => SECCOMP_RET_ERRNO | errno as u32,
            Broker => SECCOMP_RET_USER_NOTIF,
        };
        self.push(BPF_RET, action);
    }

    fn load(&mut self, offset: u32) {
        self.push(BPF_LD | BPF_W | BPF_ABS, offset);
    }

    fn jump(&mut self, comparison: u32, k: u32, if_true: u8, if_false: u8) {
        self.0.push(sock_filter {
            code: (BPF_JMP | comparison) as u16,
            jt: if_true,
            jf: if_false,
            k,
        });
    }

    fn push(&mut self, code: u32, k: u32) {
        self.0.push(sock_filter { code: code as u16, jt: 0, jf: 0, k });
    }

    /// Binds the calling thread and its future children. Their requests to the broker arrive on the
    /// returned descriptor.
    #[expect(unsafe_code)]
    pub fn install(mut self) -> io::Result<OwnedFd> {
        self.decide(Allow);
        let program = sock_fprog { len: self.0.len() as u16, filter: self.0.as_mut_ptr() };
        // SAFETY: the kernel copies the instructions during the call, and they outlive it.
        let install = |flags: c_ulong| unsafe {
            syscall(
                SYS_seccomp,
                SECCOMP_SET_MODE_FILTER,
                SECCOMP_FILTER_FLAG_NEW_LISTENER | flags,
                &raw const program,
            )
        };
        // From Linux 5.19, a signal cannot interrupt a call that the broker has taken up.
        match Some(install(SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV))
            .filter(|descriptor| *descriptor >= 0)
            .unwrap_or_else(|| install(0))
        {
            ..0 => Err(io::Error::last_os_error()),
            // SAFETY: the descriptor is new, so nothing else owns it.
            descriptor => Ok(unsafe { OwnedFd::from_raw_fd(descriptor as c_int) }),
        }
    }
}
