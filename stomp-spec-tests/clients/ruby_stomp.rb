# frozen_string_literal: true

# Ruby's stomp gem, speaking STOMP 1.1. Arguments: HOST PORT USER PASSWORD.

require 'stomp'

def expect(frame, body, headers)
  return frame if frame.body.dup.force_encoding('UTF-8') == body && headers <= frame.headers

  abort "expected #{body.inspect} with #{headers}, got #{frame.inspect}"
end

host, port, login, passcode = ARGV
inbox = Queue.new
receipts = Queue.new
client = Stomp::Client.new(
  hosts: [{ host: host, port: port.to_i, login: login, passcode: passcode }],
  connect_headers: { 'accept-version' => '1.1', 'host' => host },
  reliable: false
)
abort client.connection_frame.to_s unless client.connection_frame.command == 'CONNECTED'

client.publish('/queue/work', 'héllo', path: 'C:\temp')
client.subscribe('/queue/work', id: 'work', ack: 'client-individual') { |message| inbox << message }
client.ack(expect(inbox.pop, 'héllo', 'path' => 'C:\temp'))

client.publish('/queue/work', 'later', AMQ_SCHEDULED_DELAY: 2000) { |receipt| receipts << receipt }
job = { 'scheduledJobId' => receipts.pop.headers.fetch('scheduledJobId') }

client.subscribe('/temp-queue/jobs', id: 'jobs') { |message| inbox << message }
client.publish('/topic/ActiveMQ.Scheduler.Management', '',
               AMQ_SCHEDULER_ACTION: 'BROWSE', 'reply-to': '/temp-queue/jobs')
expect(inbox.pop, 'later', job.merge('subscription' => 'jobs', 'original-destination' => '/queue/work'))

client.nack(expect(inbox.pop, 'later', job.merge('subscription' => 'work')))
again = expect(inbox.pop, 'later', job.merge('redelivered' => 'true', 'JMSXDeliveryCount' => '2'))
client.ack(again) { |receipt| receipts << receipt }
receipts.pop
client.close
