-- Unpacks the state of a counter that has no charge list, and moves it on to now.

if not state or #state ~= STATE_BYTES then -- a stray value must not fail the whole batch
  fresh = fresh or encode(STATE, now, 0, 0, 0, 0, 0)
  state = fresh
end
at, units, rest, life, blocked, ttl = decode(STATE, state)
if at < thisSecond or at > now then
  ttl = 0
end
local since = at
if now > at then -- else the clock stepped back, and the counter stays at its last write
  at, life = now, life - (now - at)
end
if life <= 0 then
  units, rest, life = 0, 0, 0
end
units, rest, life, used = advance(at, units, rest, life, since, rate, period, extra)
