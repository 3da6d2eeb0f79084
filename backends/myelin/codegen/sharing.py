"""Shares the tasks of one kernel among the threads of the pool, by work stealing.

Each thread begins with a range of consecutive tasks, usually the same one in every step, so it
finds its rows in its own cache and prefetches its own weights. It claims a few tasks at a time, and
then helps with the other ranges, so no thread waits long for a slow one.
"""

from .. import abi

_MOST_RANGES = 32
_CLAIMS_PER_RANGE = 8

# A job is the kernel, its arguments, the numbers of tasks and of ranges, and for each range a cache
# line that counts its claimed tasks. `spare` is how far the work exceeds what is worth sharing.
SPLIT = f"""
%job = type {{ ptr, ptr, i64, i64, ptr }}

define internal void @steal(ptr %job, i64 %thread) nounwind {{
entry:
  %fields = load %job, ptr %job
  %kernel = extractvalue %job %fields, 0
  %arguments = extractvalue %job %fields, 1
  %tasks = extractvalue %job %fields, 2
  %ranges = extractvalue %job %fields, 3
  %counters = extractvalue %job %fields, 4
  %claims = mul i64 %ranges, {_CLAIMS_PER_RANGE}
  %share = udiv i64 %tasks, %claims
  %grain = call i64 @llvm.smax(i64 %share, i64 1)
  %last = add i64 %thread, %ranges
  br label %visit
visit:
  %turn = phi i64 [%thread, %entry], [%next, %leave]
  %range = urem i64 %turn, %ranges
  %counter = getelementptr [8 x i64], ptr %counters, i64 %range
  %low = mul i64 %range, %tasks
  %high = add i64 %low, %tasks
  %start = udiv i64 %low, %ranges
  %stop = udiv i64 %high, %ranges
  br label %claim
claim:
  %taken = atomicrmw add ptr %counter, i64 %grain monotonic
  %begin = add i64 %start, %taken
  %any = icmp slt i64 %begin, %stop
  br i1 %any, label %work, label %leave
work:
  %beyond = add i64 %begin, %grain
  %end = call i64 @llvm.smin(i64 %beyond, i64 %stop)
  call void @flushed(ptr %kernel, ptr %arguments, i64 %begin, i64 %end)
  br label %claim
leave:
  %next = add i64 %turn, 1
  %more = icmp slt i64 %next, %last
  br i1 %more, label %visit, label %done
done:
  ret void
}}

define internal void @share(ptr %pool, ptr %kernel, ptr %arguments, i64 %tasks) nounwind noinline {{
entry:
  %job = alloca %job
  %counters = alloca [{_MOST_RANGES} x [8 x i64]], align 64
  %all = call i64 @cellmill_threads(ptr %pool)
  %threads = call i64 @llvm.smin(i64 %all, i64 %tasks)
  %ranges = call i64 @llvm.smin(i64 %threads, i64 {_MOST_RANGES})
  br label %clear
clear:
  %range = phi i64 [0, %entry], [%next, %clear]
  %counter = getelementptr [8 x i64], ptr %counters, i64 %range
  store i64 0, ptr %counter
  %next = add i64 %range, 1
  %more = icmp slt i64 %next, %ranges
  br i1 %more, label %clear, label %post
post:
  %a = insertvalue %job poison, ptr %kernel, 0
  %b = insertvalue %job %a, ptr %arguments, 1
  %c = insertvalue %job %b, i64 %tasks, 2
  %d = insertvalue %job %c, i64 %ranges, 3
  %e = insertvalue %job %d, ptr %counters, 4
  store %job %e, ptr %job
  call void @cellmill_parallel(ptr %pool, ptr @steal, ptr %job, i64 %threads)
  ret void
}}

define internal void @split(ptr %frame, ptr %kernel, ptr %arguments, i64 %tasks, i64 %spare)
    nounwind noinline {{
entry:
  %word = getelementptr ptr, ptr %frame, i64 {abi.POOL}
  %pool = load ptr, ptr %word
  %large = icmp sge i64 %spare, 0
  %pooled = icmp ne ptr %pool, null
  %several = icmp sgt i64 %tasks, 1
  %worth = and i1 %large, %several
  %shared = and i1 %worth, %pooled
  br i1 %shared, label %parallel, label %serial
serial:
  tail call void %kernel(ptr %arguments, i64 0, i64 %tasks)
  ret void
parallel:
  tail call void @share(ptr %pool, ptr %kernel, ptr %arguments, i64 %tasks)
  ret void
}}
"""
