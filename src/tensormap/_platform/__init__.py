"""Python's calls to the operating system. The module of each system defines the same names."""

import sys

if sys.platform == "win32":
    from tensormap._platform import windows as _system
elif sys.platform == "darwin":
    from tensormap._platform import macos as _system
else:
    from tensormap._platform import linux as _system

# The CPUs that the calling thread may run on.
allowed_cpus = _system.allowed_cpus
# A block in which the threads that the caller starts inherit these CPUs, where they inherit any.
running_on = _system.running_on
# A clock of the calling thread's CPU time that any thread can read.
cpu_clock = _system.cpu_clock

# The bytes that this process may use: the machine's, or less under a container's or user's limit.
usable_memory = _system.usable_memory
# Zeros whose pages take no memory until they are touched.
sparse_zeros = _system.sparse_zeros
# A byte for each of their pages, odd if it is in memory. No bytes if the system will not tell.
resident_pages = _system.resident_pages
# Whether only a touch brings such a page in. Other systems may bring its neighbours too.
RESIDENT_MEANS_TOUCHED = sys.platform == "linux"
# Environment variables under which new memory is always the same, where there are any.
predictable_malloc = _system.predictable_malloc
# The file or shared memory behind an `mmap`, given an address in it.
backing_of = _system.backing_of

# One spelling for all the paths that lead to a file or folder, but for hard links.
real_path = _system.real_path
# Has every forked child call a function first.
after_fork_in_child = _system.after_fork_in_child

# A compiler's flags that let its program find the libraries of a folder when it runs.
run_path_flags = _system.run_path_flags
# Words as the system's shell takes them.
join_words = _system.join_words
# Whether a C program can have a process for each core of a DSP, and memory at the chip's addresses.
RUNS_DSP_PROGRAMS = sys.platform == "linux"
