-- Keeps the node ARGV[1] in the fleet KEYS[1] for ARGV[2] seconds, and returns
-- the fleet's size.
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
-- Remove first: at maxmemory, Redis lets a script go on writing if its first write is a removal.
redis.call('ZREMRANGEBYSCORE', KEYS[1], '-inf', string.format('%d', now))
redis.call('ZADD', KEYS[1], string.format('%d', now + ARGV[2] * 1000), ARGV[1])
redis.call('EXPIRE', KEYS[1], ARGV[2])
return redis.call('ZCARD', KEYS[1])
