"""The methods that AIF is compared with."""
