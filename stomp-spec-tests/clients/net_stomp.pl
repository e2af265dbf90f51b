#!/usr/bin/env perl

# Perl's Net::Stomp, speaking STOMP 1.0 without subscription ids.
# Arguments: HOST PORT USER PASSWORD.

use strict;
use warnings;
use Net::Stomp;

my ( $host, $port, $login, $passcode ) = @ARGV;
my $client = Net::Stomp->new( { hostname => $host, port => $port, timeout => 10 } );

sub expect {
    my ( $body, %headers ) = @_;
    my $frame = $client->receive_frame or die "expected '$body', got nothing\n";
    my @wrong = grep { ( $frame->headers->{$_} // q{} ) ne $headers{$_} } keys %headers;
    if ( $frame->command ne 'MESSAGE' || $frame->body ne $body || @wrong ) {
        die "expected '$body' with @{[ %headers ]}, got ", $frame->as_string, "\n";
    }
    return $frame;
}

my $connected = $client->connect( { login => $login, passcode => $passcode } );
$connected->command eq 'CONNECTED' or die $connected->as_string, "\n";

$client->send( { destination => '/queue/work', body => 'héllo', path => 'C:\temp' } );
$client->subscribe( { destination => '/queue/work', ack => 'client' } );
$client->ack( { frame => expect( 'héllo', path => 'C:\temp' ) } );

my $receipt;
$client->send_with_receipt( { destination => '/queue/work', body => 'later', AMQ_SCHEDULED_DELAY => 2000 }, $receipt )
  or die "no receipt for the job\n";
my %job = ( scheduledJobId => $receipt->headers->{scheduledJobId} // die "no job id on the receipt\n" );

$client->subscribe( { destination => '/temp-queue/jobs' } );
$client->send(
    {
        destination          => '/topic/ActiveMQ.Scheduler.Management',
        AMQ_SCHEDULER_ACTION => 'BROWSE',
        'reply-to'           => '/temp-queue/jobs',
    }
);
expect( 'later', %job, 'original-destination' => '/queue/work' );

$client->nack( { frame => expect( 'later', %job, destination => '/queue/work' ) } );
my $retry = expect( 'later', %job, redelivered => 'true', JMSXDeliveryCount => 2 );
$client->ack( { frame => $retry, receipt => 'done' } );
$client->receive_frame->command eq 'RECEIPT' or die "no receipt for the ACK\n";
$client->disconnect;
