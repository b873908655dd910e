//! seccomp: closes what Landlock leaves open, on every level or on this one.

use libc::*;

use super::{
    Confinement, Network,
    bpf::{
        Program, Test,
        Verdict::{Allow, Broker, Fail},
        has, is,
    },
    witness,
};

const FIOSETOWN: c_int = 0x8901;
const SIOCSPGRP: c_int = 0x8902;
const F_SETOWN_EX: c_int = 15;
/// `FS_IOC_SETFLAGS`, `FS_IOC_SETVERSION`, `FS_IOC_FSSETXATTR` and `FS_IOC_ENABLE_VERITY`: they
/// change a file that is open only for reading.
const INODE_IOCTLS: [c_int; 4] = [0x4008_6602, 0x4008_7602, 0x401c_5820, 0x4080_6685];
const IOPRIO_WHO_PROCESS: c_int = 1;
const SOCK_TYPE_MASK: c_int = 0xf;

pub fn policy(confinement: Option<&Confinement>, is_witnessed: bool) -> Program {
    let mut program = Program::new();
    // These would go around the filter. The flags of `openat2` are in memory, where it cannot look.
    program.always(&[SYS_openat2, SYS_io_uring_setup], Fail(ENOSYS));
    if let Some(confinement) = confinement {
        confine(&mut program, confinement);
    }
    if is_witnessed {
        changes(&mut program);
    }
    program
}

fn confine(program: &mut Program, confinement: &Confinement) {
    file_metadata(program);
    shared_kernel_objects(program);
    scheduling(program);
    sockets(program, confinement);
    if !confinement.landlock.allows_moves() {
        // cargo and git depend on them, so the broker makes them instead.
        program.always(&[SYS_renameat, SYS_renameat2, SYS_linkat], Broker);
        #[cfg(target_arch = "x86_64")]
        program.always(&[SYS_rename, SYS_link], Broker);
    }
    if !confinement.landlock.covers_truncation() {
        truncation(program);
    }
    if !confinement.landlock.covers_signals() {
        signals(program);
    }
}

/// Comes last, so that a call that is refused anyway stays refused.
fn changes(program: &mut Program) {
    for (call, _) in witness::CALLS {
        match OPENS.iter().find(|(open, _)| open == call) {
            Some((_, flags)) => [O_WRONLY, O_RDWR, O_CREAT]
                .into_iter()
                .for_each(|flag| program.when(*call, &[has(*flags, flag)], Broker)),
            None => program.always(&[*call], Broker),
        }
    }
}

/// Landlock lets an owner change any file's mode, times and attributes, and root owns the system.
fn file_metadata(program: &mut Program) {
    program.always(&[SYS_fchmod, SYS_fchmodat, SYS_utimensat], Broker);
    // Run as root, `tar` and `cp -p` insist on trying.
    program.always(&[SYS_fchown, SYS_fchownat], Fail(0));
    program.always(&[SYS_setxattr, SYS_lsetxattr, SYS_fsetxattr], Fail(ENOTSUP));
    program.always(&[SYS_removexattr, SYS_lremovexattr, SYS_fremovexattr], Fail(ENOTSUP));
    for request in INODE_IOCTLS {
        program.when(SYS_ioctl, &[is(1, request)], Fail(EPERM));
    }
    // A set-id file in the workspace would lend the server's user to anyone who can run it.
    for set_id in [S_ISUID, S_ISGID].map(|bit| bit as c_int) {
        for (call, flags) in OPENS {
            program.when(*call, &[has(*flags, O_CREAT), has(flags + 1, set_id)], Fail(EPERM));
            program.when(*call, &[has(*flags, O_TMPFILE), has(flags + 1, set_id)], Fail(EPERM));
        }
        program.when(SYS_mknodat, &[has(2, set_id)], Fail(EPERM));
        #[cfg(target_arch = "x86_64")]
        for call in [SYS_creat, SYS_mknod] {
            program.when(call, &[has(1, set_id)], Fail(EPERM));
        }
    }
    #[cfg(target_arch = "x86_64")]
    {
        program.always(&[SYS_chmod], Broker);
        program.always(&[SYS_chown, SYS_lchown], Fail(0));
        program.always(&[SYS_utime, SYS_utimes, SYS_futimesat], Fail(EPERM));
    }
}

/// The calls that open a file, and which argument holds the flags. The mode follows it.
const OPENS: &[(c_long, u32)] = &[
    (SYS_openat, 2),
    #[cfg(target_arch = "x86_64")]
    (SYS_open, 1),
];

/// All commands run as one user, so these would let one audience reach another's, or the server's.
fn shared_kernel_objects(program: &mut Program) {
    let absent = Fail(ENOSYS);
    program.always(&[SYS_bpf, SYS_perf_event_open, SYS_userfaultfd, SYS_syslog], absent);
    program.always(&[SYS_add_key, SYS_request_key, SYS_keyctl, SYS_mq_open, SYS_mq_unlink], absent);
    program.always(
        &[SYS_shmget, SYS_shmat, SYS_shmctl, SYS_semget, SYS_semop, SYS_semtimedop, SYS_semctl],
        absent,
    );
    program.always(&[SYS_msgget, SYS_msgsnd, SYS_msgrcv, SYS_msgctl], absent);
    // A watch reports the names in a folder that cannot be listed.
    program.always(&[SYS_inotify_add_watch, SYS_fanotify_init], absent);
}

/// One user's processes may set each other's limits and priorities.
fn scheduling(program: &mut Program) {
    for call in [
        SYS_prlimit64,
        SYS_sched_setaffinity,
        SYS_sched_setscheduler,
        SYS_sched_setparam,
        SYS_sched_setattr,
    ] {
        program.when(call, &[is(0, 0)], Allow);
        program.always(&[call], Broker);
    }
    for (call, one_process) in
        [(SYS_setpriority, PRIO_PROCESS as c_int), (SYS_ioprio_set, IOPRIO_WHO_PROCESS)]
    {
        program.when(call, &[is(0, one_process), is(1, 0)], Allow);
        program.always(&[call], Fail(EPERM));
    }
}

fn sockets(program: &mut Program, confinement: &Confinement) {
    if confinement.access.network == Network::ListenOnly {
        program.when(
            SYS_socket,
            &[is(0, AF_UNIX), Test { argument: 1, mask: SOCK_TYPE_MASK, value: SOCK_STREAM }],
            Allow,
        );
        program.always(&[SYS_connect], Fail(EACCES));
    }
    if confinement.access.network == Network::On {
        program.when(SYS_socket, &[is(0, AF_INET)], Allow);
        program.when(SYS_socket, &[is(0, AF_INET6)], Allow);
        program.when(SYS_socket, &[is(0, AF_NETLINK), is(2, NETLINK_ROUTE)], Allow);
    }
    if confinement.landlock.covers_unix_sockets() {
        program.when(SYS_socket, &[is(0, AF_UNIX)], Allow);
        program.when(SYS_socketpair, &[is(0, AF_UNIX)], Allow);
    }
    // Unlike a datagram pair, these cannot be pointed at another address.
    for value in [SOCK_STREAM, SOCK_SEQPACKET] {
        program.when(
            SYS_socketpair,
            &[is(0, AF_UNIX), Test { argument: 1, mask: SOCK_TYPE_MASK, value }],
            Allow,
        );
    }
    program.always(&[SYS_socket, SYS_socketpair], Fail(EACCES));
}

/// `O_TRUNC` empties a file even when it is not opened for writing.
fn truncation(program: &mut Program) {
    program.always(&[SYS_truncate], Broker);
    for (call, flags) in OPENS {
        for value in [O_RDONLY, O_WRONLY | O_RDWR] {
            let not_for_writing = Test { argument: *flags, mask: O_WRONLY | O_RDWR, value };
            program.when(*call, &[has(*flags, O_TRUNC), not_for_writing], Fail(EACCES));
        }
    }
}

fn signals(program: &mut Program) {
    program.always(
        &[SYS_kill, SYS_tkill, SYS_tgkill, SYS_rt_sigqueueinfo, SYS_rt_tgsigqueueinfo],
        Broker,
    );
    program.always(&[SYS_pidfd_send_signal], Fail(ENOSYS));
    // A file's "owner" is sent a signal when the file is ready.
    for (call, request) in [
        (SYS_fcntl, F_SETOWN),
        (SYS_fcntl, F_SETOWN_EX),
        (SYS_ioctl, FIOSETOWN),
        (SYS_ioctl, SIOCSPGRP),
    ] {
        program.when(call, &[is(1, request)], Fail(EPERM));
    }
}
