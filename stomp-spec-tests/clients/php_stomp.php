<?php

// PHP's stomp extension, speaking STOMP 1.0. Arguments: HOST PORT USER PASSWORD.

declare(strict_types=1);

[, $host, $port, $login, $passcode] = $argv;
$client = new Stomp("tcp://$host:$port", $login, $passcode);
$client->setReadTimeout(10);

$expect = function (string $body, array $headers) use ($client): StompFrame {
    $frame = $client->readFrame();
    if (!$frame || $frame->body !== $body || array_diff_assoc($headers, $frame->headers)) {
        throw new RuntimeException("expected '$body' with " . json_encode($headers) . ', got ' . json_encode($frame));
    }
    return $frame;
};
$check = fn (bool $succeeded) => $succeeded || throw new RuntimeException((string) $client->error());

$check($client->send('/queue/work', 'héllo', [
    'path' => 'C:\temp',
    'persistent' => (string) true,
    'content-length' => (string) strlen('héllo'),
    'receipt' => 'sent',
]));
$check($client->subscribe('/queue/work'));
// Given a frame, the extension repeats all its headers in the ACK, content-length among them.
$check($client->ack($expect('héllo', ['path' => 'C:\temp', 'persistent' => 'true'])));

// The extension hides a RECEIPT's headers, so the sender names the job itself.
$check($client->send('/queue/work', 'later', [
    'AMQ_SCHEDULED_DELAY' => '2000',
    'schedule-id' => 'job-1',
    'receipt' => 'scheduled',
]));
$job = ['scheduledJobId' => 'job-1'];

$check($client->subscribe('/temp-queue/jobs', ['ack' => 'auto']));
$check($client->send('/topic/ActiveMQ.Scheduler.Management', '', [
    'AMQ_SCHEDULER_ACTION' => 'BROWSE',
    'reply-to' => '/temp-queue/jobs',
]));
$expect('later', $job + ['original-destination' => '/queue/work']);

$check($client->nack($expect('later', $job + ['destination' => '/queue/work'])));
$retry = $expect('later', $job + ['redelivered' => 'true', 'JMSXDeliveryCount' => '2']);
$check($client->ack($retry, ['receipt' => 'done']));
